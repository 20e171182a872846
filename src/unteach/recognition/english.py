"""Lists of the English words that show whom a sentence is about."""

from unteach.match.words import TITLES, words_of

FEMALE, MALE = "female", "male"
PRONOUNS = {
    **dict.fromkeys(("she", "her", "hers", "herself"), FEMALE),
    **dict.fromkeys(("he", "him", "his", "himself"), MALE),
}
GENDERED_TITLES = {
    **dict.fromkeys(words_of("mrs ms miss frau dame lady mme mlle madam princess queen"), FEMALE),
    **dict.fromkeys(words_of("mr herr herrn sir lord prince king"), MALE),
}
FIRST_PERSON = words_of("i me my mine myself we us our ours")
IMPERSONAL = words_of("it its this that there")
SECOND_PERSON = words_of("you your yours yourself u ya")

RANKS = (TITLES | GENDERED_TITLES.keys()) | words_of("""
    actor actress admiral ambassador archbishop author baron baroness bishop capt captain chairman chancellor chief
    cllr coach col colonel commissioner constable councillor det detective director doctor father gen general governor
    insp inspector judge justice leader lt mayor minister nurse officer pastor pc pope premier president professor
    rabbi rep rev secretary sen senator sergeant sgt singer sister speaker supt
""")
"""Titles that stand before a surname, where a first name would."""

PERSON_NOUNS = words_of("""
    aunt baby boss boy boyfriend brother child client colleague cousin coworker customer dad daughter doctor driver
    father friend girl girlfriend granddaughter grandfather grandma grandmother grandpa grandson guy husband kid lady
    landlord lawyer man manager mom mother mum neighbor neighbour nephew niece nurse officer partner patient person
    roommate sister son spokesman spokesperson spokeswoman teacher tenant uncle user wife woman
""")

GREETINGS = words_of("""
    afternoon agreed ah amazing awesome aw aww back bye cheers congrats congratulations cool dear definitely evening
    exactly good goodbye great haha hallo hello hey hi later morning nice no oh ok okay please sorry sure thank thanks
    there too totally welcome whoa woah wow yay yeah yep yes yo you yup absolutely
""")
"""A name after one of these words is the person spoken to."""

FUNCTION_WORDS = words_of("""
    a about above according across after again against all almost along already also although always am among an and
    another any anyone anything anyway are around as at be because been before behind being below beside besides
    between both but by can could despite did do does down due during each earlier either else even ever every
    everyone everything few for from further had has have here how however if in inside instead into is it its just
    last later less let like many may maybe meanwhile might more most much must near neither never next no nobody none
    nor not nothing now of off often on once one only onto or other others out outside over per perhaps s shall should
    since so some someone something sometimes soon still such t than that the their them then there therefore these
    they this those though three through throughout thus to today together tomorrow tonight too toward towards two
    under unless unlike until up upon very via was were what whatever when whenever where whether which while who whom
    whose why will with within without would yesterday yet
""").union(PRONOUNS, FIRST_PERSON, SECOND_PERSON)

FOREIGN_OPENERS = words_of("""
    sie er ihr ihre sein seine der die das ein eine elle il sa ses le la les un une él su sus el los las lui suo sua
    ela ele seu zij ze hij haar zijn het een hon hun hennes jej jego
""")
"""Pronouns and articles. A sentence that opens with one is not about a new person, so it is put in doubt."""

OPENERS = (FUNCTION_WORDS | GREETINGS | PERSON_NOUNS | FOREIGN_OPENERS) | words_of("""
    add ask born bring buy call cancel check contact delete email find first forward get give got help invite keep look
    make meet met note pay phone put re read refund remember remind remove reply ring said saw say says see send sent
    set show speak spoke take talk tell told try update use visit wait watch write wrote
    monday tuesday wednesday thursday friday saturday sunday
    january february march april may june july august september october november december
""")
"""Words that are not names even when capitalised."""

BEFORE_A_SURNAME = OPENERS | RANKS

BEFORE_A_THING = words_of("a an at from in into near of on the this")
"""A capitalised word after one of these is more often a place or an organisation than a person."""

ABBREVIATIONS = words_of(
    "mr mrs ms mx dr prof st jr sr vs etc inc ltd co no gen sen rep rev sgt lt col capt mme approx"
)

TOPICS = words_of("""
    activity address background career contact contacts dates details education experience facts family goals health
    history info information interests items life medical notes personal preferences profile steps summary work
""")
"""A heading with one of these words is not a name."""
