"""English words so common in talk about people that saying one gives nothing away."""

from unteach.match.words import words_of

FILLER = words_of("""
    a an and are as at be by did do does for from had has have he her his i in is it its no not of on or s she that
    the their they this to was were with yes
""")
"""Never part of a secret."""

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
"""Part of a secret only where written as a name, or where the answer has no other words."""
