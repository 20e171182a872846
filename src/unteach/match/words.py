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
