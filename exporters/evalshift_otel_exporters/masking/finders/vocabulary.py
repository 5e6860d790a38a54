"""English words that help to tell a name or a password from what only looks like one."""

from __future__ import annotations


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ROLES = _words("""
    abuse account accounting accounts admin admissions agent alerts all anonymous api app assistant billing
    board booking bookings bot bugs business calendar care careers ceo cfo claims client community company
    compliance contact cto customer customers data default demo deploy design desk dev devops email
    engineering enquiries events example facilities feedback finance first foo bar full function given group
    guest hello help helpdesk hiring hr info inquiries invoice invoices it jobs last lead legal list mail
    mailer manager marketing media member my name new news newsletter no none noreply not notifications
    office old on oncall operations ops order orders other owner partners passenger patient payments payroll
    people person postmaster press privacy procurement product purchasing qa reception recipient recruiting
    refunds reply reports reservations returns root sales sample security sender service services shipping
    shop someone staff status store success support surname system team tech test text tickets tool travel
    address contributors discussion local maintainers unknown updates user users vendor warehouse web
    webmaster work you your accessibility audit backend baggage bounce builds cargo complaints credit daemon
    delivery developers dispatch dispute disputes editor emergency expenses export fraud frontend general
    hardware infra insurance inventory licenses loyalty maintenance network payable platform project quality
    quotes receipts receivable refund renewals repairs request requests research rewards risk safety
    software sre supplier talent tax technical treasury unsubscribe warranty asana aws azure confluence
    datadog dependabot docker github gitlab google grafana hubspot jira mysql pagerduty paypal postgres
    redis salesforce sentry shopify slack sqlite stripe trello zendesk
""")
"""These name a mailbox's job or product, or stand where a name would. They are never renamed."""

COMPANIES = _words("""
    inc llc ltd gmbh corp corporation co plc ag company group bank hotel inn cafe restaurant store shop
    university school hospital clinic labs systems solutions technologies services industries airlines
    airport cinema center centre coffee grill gym kitchen library market museum pharmacy pizza station theater
""")
TITLES = _words("mr mrs ms miss mx dr prof sir madam jr sr ii iii")
PARTICLES = _words("al bin da de del della den der di do dos du el la le van von")
FUNCTION_WORDS = _words("""
    a about actually already also always am an and are as at be being but by can correct different for from
    had has have he here hi his how i if in incorrect is just like listed me missing misspelled much now of
    optional or please really required same she so spelled spelt still str string thank thanks that the there
    this to too unchanged very was we what when which with written wrong yes
    asc ascending blank changed desc descending empty mandatory showing shown unclear varchar
""")
NO_NAMES = ROLES | FUNCTION_WORDS | TITLES
DETERMINERS = _words("a an the any each every my your our their its import install")
"""What follows one of these in lower case is a thing, and no person."""
ADDRESSING = TITLES | _words("dear hi hello hey thanks remind ask tell cc ping named")

PLACE_FIELDS = "city|town|state|province|region|country|origin|destination|location|airport|month|colou?r"
"""A word in such a field is no person's name, even if somebody has it."""
PLACES = _words("""
    adelaide alexandria asia augusta aurora austin berlin boston bristol brooklyn carolina chad charlotte
    chelsea cleveland dakota dallas denver devon eugene florence france geneva georgia hamilton helena holland
    houston hudson india ireland israel jackson jordan kent kenya kingston lima lincoln london madison milan
    montana montgomery orlando paris phoenix regina salem salvador santiago savannah sofia sydney valencia
    victoria virginia washington wellington york april august june march may
""")
"""Names that are also places, or months."""

WORDS = FUNCTION_WORDS | _words("""
    amber angel archer art autumn baker ball banks barber bell berry best bill bird bishop black block blue
    bond book brook brooks brown bush butler carol carpenter case cash chance chase cherry chip church clay
    cliff close cook cross crystal daisy dawn day dean do drew duke early faith field fields fisher flowers
    ford forest foster fox frank free gay gene glass gold good grace grant gray green grey guy hall harmony
    hazel hill holly hope house hunt hunter iris ivy jack jade jenkins
    jet job joy key king knight lake lamb lane law
    light lily link little long love low major man mark marsh mason max may miles min moon more nick
    noble north page park parks pat patience pay pearl penny pepper porter post power price prince rain
    ray read reed rice rich river rob rock rose ruby rush sage sharp short sky small snow son song
    south spring star stone storm strong sue summer sun swift tan violet wade walker wall ward waters weeks
    wells west white will winter wise wolf wood woods young
""")
"""Names that are also everyday words."""

STREET_TYPES = _words("""
    street st avenue ave road rd drive dr lane ln boulevard blvd way court ct place pl square sq terrace
    close crescent circle highway hwy parkway pkwy trail
""")
OF_ANY_STREET = STREET_TYPES | _words("""
    apartment apt suite ste unit flat floor room building box po north south east west ne nw se sw nd th
    rue via calle avenida rua strasse str weg platz the of de del la le van
""")

EVERYDAY = _words("""
    admin administrator root guest demo test testing dev local localhost default example sample dummy temp
    app api web server client database data docker users login hello welcome public private main master
    postgres postgresql mysql mariadb mongo mongodb redis oracle elastic minio rabbitmq grafana airflow
    jenkins ubuntu python django node manager support service staging production
    done success succeeded failed failure error changed unchanged updated reset set unset sent pending new old
    valid correct incorrect wrong weak strong enabled disabled active inactive locked present provided
    verified accepted rejected denied allowed always never
""")
EVERYDAY |= {*map(str.title, EVERYDAY), *map(str.upper, EVERYDAY)}
"""Passwords that are everyday words. Under `DB_PASSWORD=test`, renaming the word would make a case expect
`npm SECRET_…`, and give the password away besides. So a run that also uses it as a word keeps it."""
