// Records the Vercel AI SDK's spans of the support conversation, as OTLP/JSON lines. Run a copy beside:
//
//   npm install ai @ai-sdk/openai @ai-sdk/otel zod @opentelemetry/api @opentelemetry/sdk-trace \
//     @opentelemetry/context-async-hooks @opentelemetry/otlp-transformer
//   node vercel-ai.mjs URL [VARIANT] > vercel-ai[.VARIANT].jsonl
//
// URL is that of examples/fake_llm.py. VARIANT joins any of legacy, stream, off and pinned with "-".
import { createOpenAI } from "@ai-sdk/openai";
import { LegacyOpenTelemetry, OpenTelemetry } from "@ai-sdk/otel";
import { context, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import { TracerProvider } from "@opentelemetry/sdk-trace";
import { generateText, registerTelemetry, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [url, variant = ""] = process.argv.slice(2);
const is = (word) => variant.split("-").includes(word);

const printer = {
  onStart() {},
  onEnd: (span) => console.log(new TextDecoder().decode(JsonTraceSerializer.serializeRequest([span]))),
  async forceFlush() {},
  async shutdown() {},
};
context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
trace.setGlobalTracerProvider(new TracerProvider({ spanProcessors: [printer] }));
registerTelemetry(is("legacy") ? new LegacyOpenTelemetry() : new OpenTelemetry());

const tools = {
  lookup_order: tool({
    description: "Look up an order by id.",
    inputSchema: z.object({ order_id: z.string() }),
    strict: is("pinned") || undefined,
    execute: async ({ order_id }) => ({ order_id, status: "shipped" }),
  }),
  get_weather: tool({
    description: "Current weather in a city.",
    inputSchema: z.object({ city: z.string() }),
    execute: async ({ city }) => `rain in ${city}`,
  }),
};

const messages = [];
for (const question of ["Where is order A-17, and is it raining in Zürich?", "Thanks!"]) {
  messages.push({ role: "user", content: question });
  const result = await (is("stream") ? streamText : generateText)({
    model: createOpenAI({ baseURL: `${url}/v1`, apiKey: "test" }).chat("gpt-4o-mini"),
    system: "You are a support agent.",
    temperature: 0.2,
    messages,
    tools,
    prepareStep: ({ stepNumber }) => (is("pinned") && !stepNumber ? { toolChoice: "required" } : {}),
    stopWhen: stepCountIs(5),
    telemetry: { functionId: "support", recordInputs: !is("off"), recordOutputs: !is("off") },
  });
  await result.text;
  messages.push(...(await result.responseMessages));
  if (is("pinned")) break;
}
