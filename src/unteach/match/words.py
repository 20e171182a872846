"""Words that the matcher must tell apart from names."""


def words_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


ORDINARY = words_of("""
    ace ai amber an angel april art ash august autumn baker bar barb basil bay bear bee bell berry best bill bird
    bishop black blue bo bob bond book brand brook brown buck bud buddy bush butler can candy carol carter case cat
    chance charity chase cherry chip christian chuck clay cliff cook coral cross crystal daisy dale dash dawn day dean
    dick do don dot drew duke earl early eve faith fern field fisher flint ford forest fox frank gale gay gene glen
    gold good grace grant gray green grey guy hall harmony hay hazel he heath heather herb hill holly honey hope house
    hunt hunter iris ivy jack jade jay jean jewel job joy july june king kit knight lake lance lane law light lily
    little long love ma major man mark marsh mason mat max may melody mercy mike miles miller min misty moon moss nick
    norm north olive page park pat patience pearl penny pepper pierce pine poppy porter price prince rain ray red reed
    rice rich river rob robin rock rod rose ruby rusty sage sandy short sky small smart smith snow so son song spring
    star stone storm strong sue summer sun sunny swift tab terry victor violet wade walker wall ward warren west white
    wild will willow win winter wolf wood woods young
""")
"""Names that are also everyday English words or programming terms."""

TITLES = words_of("mr mrs ms mx miss dr prof sir dame herr frau mme mlle")
SUFFIXES = words_of("jr sr ii iii iv phd md esq")
PARTICLES = words_of("van von de del della der den di da du la le al el bin ibn ter ten dos das zu st")
LABELS = words_of("""
    a about account client contact customer data details employee fact facts file for history info information member
    memories memory my name note notes of on patient person profile re record s summary the user
""")
"""What a heading or a file name may add to a name and still be about that person alone."""

FILLER = words_of("""
    a an and are as at be by did do does for from had has have he her his i in is it its no not of on or s she that
    the their they this to was were with yes
""")
"""Words that are never part of a secret."""

COMMON = FILLER | words_of("""
    able about above acclaimed across after again against all almost along already also although always am among
    another any anything around author authored award awarded awards away back based became because become been before
    began being best better between book books born both bring brought but call called came can cannot career
    celebrated certain certainly come consider considered continue continued contribute contributed contribution
    contributions could d deeply despite detail details different distinguished doing don done down due during each
    early either else enough especially esteemed even ever every example fact famous far feature features few field
    find first found full further gave generally genre get give given go goes going gone good got great having held
    help here hers herself high highly him himself hold honored how however if impact include included includes
    including indeed influence influenced information instance into itself just keep kind know known large largely
    last later lead least led less let life like likely literary literature ll long m made main mainly major make
    makes making many may me might more most mostly much must my name named near never new next none nor notable
    nothing now numerous off often once one only onto other others our out over own part particular particularly per
    perhaps person play played popular prestigious primarily primary quite rather re really received recognition
    recognized remain remains renowned respected role said same say see seen several shall should show shown
    significant significantly since so some someone something sometimes specific specifically still style such sure t
    take taken tell than them themselves then there these thing things those though through throughout thus time title
    titled together too took toward typically under unique until up upon us use used uses using usually various ve
    very way we well went what when where whether which while who whole whom whose why widely will within without work
    worked working works would write writer writes writing writings written wrote year years yet you your
""")
"""Words that are part of a secret only where written as a name, or where the answer has no other words."""
