"""Short English words, most of which are one token in most tokenizers."""

COMMON_WORDS = """
time year people way day man thing life child world school state family group country problem hand part place case
week company system program question work number night point home water room mother area money story fact month lot
right study book eye job word business issue side kind head house service friend father power hour game line end
member law car city name team minute idea body back parent face level office door health person art war history party
result change reason research girl moment air force foot boy age policy music market sense nation plan interest death
experience effect use class control care field role rate heart drug show leader light voice wife police mind price
report view town road arm value action model season tax position player record paper space ground form event matter
center site project star table need court oil cost figure street image phone data picture piece land product wall
news test movie north love support step baby type film tree source red hair look window culture chance energy period
course summer plant term letter choice rule south floor material population call medical risk fire future bank west
sport board subject officer rest top goal second bed order author blood nature color store sound note fine page race
east language response animal factor article scene stock size fund sign list hard left loss deal bill glass skill
stage box design pain message base ball unit trade edge trip garden task cup region cell dog speech staff sea sun
good new first last long great little own other old big high small large next early young few public bad same able
free full special easy clear recent strong whole real best better sure low black white local major human social true
open short single wrong private past common poor natural similar hot dead central happy ready simple blue dark close
cold final main green nice huge popular wide deep safe rich fresh quick soft warm fast slow round sharp flat heavy
make know take see come think want give find tell ask seem feel try leave keep let begin help talk turn start hear
play run move like live hold bring write sit stand lose pay meet set learn lead watch follow stop create speak read
allow add spend grow walk win offer appear buy wait serve send expect build stay fall cut reach remain raise pass sell
pull return hope drive break wear receive agree pick eat cover catch draw choose cause join save share push drop
""".split()  # noqa: SIM905
