"""The data that every route produces: records, toolsets, conversations, values and reasons."""
