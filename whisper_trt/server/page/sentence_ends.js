// The rule of sentence_ends.py, which explains it. A test holds the two together.
const setOf = (words) => new Set(words.trim().split(/\s+/));
const ABBREVIATIONS = setOf(`
Mr Mrs Ms Mx Dr Prof St Mt Ft Jr Sr Rev Fr Gen Col Capt Lt Sgt Gov Sen Rep Pres Messrs v vs cf Hr Hl bzw ca sog ggf
inkl vgl evtl Mio Mrd Mme Mlle MM Ste Sra Srta Dra Dña Av EE UU Sig Dott dott Avv Ing dhr mevr dr prof św ul np tzw
Doç Sn г ул им св проф тов вул डॉ प्रो د
`);
const BEFORE_NUMBERS = setOf(`
No no Nos Nr nr Art art Abs Fig fig Vol vol Ch p pp pág núm approx Tel Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Okt Nov
Dec Dez стр
`);
const OPENERS = setOf(`
A An The This That These Those There Then I It He She We You They My Our Your His Her Their And But So If When What Why
How Who Where Which In On At For After Now Yes No Well Okay Please Thank Is Are Do Does Did Can
Der Die Das Ein Eine Ich Du Er Sie Es Wir Und Aber Dann Danach Da Im Am Was Wie Wenn
Le Les Un Une Je Il Elle Nous Vous Ils Ce Et Mais El Los Las Una Pero Y
`);
const CAPITAL_AFTER_ORDINAL = ["de", "lb", "tr", "hu"];

const CONTEXT = 24;
const STOP = /[.?!…。｡．？！؟۔।॥።։။។]["'”’“‘»«›‹」』)\]） ]*$/u;
const LAST_WORD = /[^\s"“„«(\[¿¡—–/-]*$/u;
const NEXT_WORD = /([\p{L}\p{N}_]+)(\.?)/u;
const DOTTED = /^(?:\p{L}{1,2}\.)+\p{L}{1,2}$/u;
const ORDINAL = /^(?:\p{Nd}{1,3}|\p{Nd}{1,2}\.\p{Nd}{1,2}|[IVX]+)$/u;

/** `before` and `after` are trimmed. */
export function isBetweenSentences(before, after, language) {
  const end = before.slice(-CONTEXT);
  const [, following = "", stop] = NEXT_WORD.exec(after.slice(0, CONTEXT)) ?? [];
  const isSmall = following === following.toLowerCase() && /^(?!\p{sc=Georgian})\p{Ll}/u.test(following);
  if (!STOP.test(end) || isSmall) return false;
  const isInitial = Boolean(stop) && /^\p{L}$/u.test(following);
  if (!end.endsWith(".") || (OPENERS.has(following) && !isInitial)) return true;

  const word = LAST_WORD.exec(end.slice(0, -1))[0].replace(/^['‘]+/u, "");
  if (ABBREVIATIONS.has(word) || (BEFORE_NUMBERS.has(word) && /^\p{Nd}/u.test(following))) return false;
  const hasCase = word.toLowerCase() !== word.toUpperCase();
  if (hasCase && word.length === 1) {
    return !isInitial && (word === word.toLowerCase() || (word === "I" && (language ?? "en") === "en"));
  }
  if (ORDINAL.test(word)) return !CAPITAL_AFTER_ORDINAL.includes(language);
  return !(hasCase && DOTTED.test(word));
}
