"""One-time codes. Many things have the shape of one, so the words around it must say that it is."""

import re
import unicodedata
from collections.abc import Iterator
from enum import IntEnum

_REACH = 160
_CODE_WORD = re.compile(
    r"(?<!\ben)(?<!\bde)(?<!\buni)(?<!\bbar)codes?(?![a-z])"
    r"|c[oó]digo|codice|\bcod(?:i|ul)?\b|k[oóôò]o?d|კოდ|կոդ"
    r"|(?<![a-z])(?:t?otp|pin|2fa|token|passphrase)(?![a-z])|einmal(?:pass|kenn)wort"
    r"|(?:one.?time|single.use|temporary) (?:\w+ )?(?:pass ?word|key)|mot de passe à usage"
    r"|(?:verification|security|authentication) (?:number|key)"
    r"|код|κωδικ|קוד|رمز|كود|کد|कोड|รหัส|\bmã\b|コード|[認確暗][証認]番号|ワンタイム"
    r"|[验校动认确][证验态认]密?码|[驗認確][證認]碼|代[码碼]|安全[码碼]|코드|인증 ?번호",
    re.I,
)
_OTHER_CODE = re.compile(
    r"(?:\b(?:zip|post(?:al)?|area|country|dial(?:ing)?|promo(?:tion(?:al)?)?|coupon|discount|offer"
    r"|voucher|gift|referral|error|status|exit|response|reason|source|qr|tracking|sort|swift|bank"
    r"|tax|product|item|customer|dress|vs|studio|gutschein|rabatt|fehler)"
    r"|\b(?:booking|reservation|flight|order)(?: confirmation)?)[ -]?codes?"
    r"|c[oó]d\w+ (?:postale?|promo\w*|d[eio] (?:descuento|desconto|réduction)|sconto|fiscale"
    r"|client\w*|of conduct|reviews?|owners?|scanning|coverage)"
    r"|промокод|kod pocztowy",
    re.I,
)
_SIGNING_IN = re.compile(
    r"verif|authenticat|\b(?:sign|log)(?:g?ing)?[ -]?(?:in|on|up)\b|two.(?:factor|step)"
    r"|(?:confirm|activate|reset) (?:your|this) (?:e-?mail|account|address|identity|password)"
    r"|it.s (?:really )?you",
    re.I,
)
_SALE = re.compile(
    r"% ?(?:off|discount)|[$€£]\d+ off|free shipping|\bsave [$€£\d]"
    r"|(?:next|first) (?:order|purchase)|at checkout",
    re.I,
)
# What names a number as something else, just before it.
_OTHER_NUMBER = re.compile(
    r"(?:\b(?:order|invoice|receipt|ticket|case|ref(?:erence)?|id|no|nr|phone|tel|fax|call|text"
    r"|suite|box|room|total|amount|balance|port|version|build|year|copyright|zip|ending(?: in)?"
    r"|(?:user)?name|user|device|browser|location|date|time|support|contact|help|\w*nummer"
    r"|(?:account|customer|member|order|invoice|phone|tracking|ticket|reference|card) number"
    r"|(?:order|booking) confirmation)"
    r"(?: is| us| at| on)*|\b(?:no|nr|tel|ref)\.|©|\(c\))[\s:]*$",
    re.I,
)
_NOISE = re.compile(
    r"://\S+|(?<![\w.+-])[\w.+-]++@[\w.-]+|prl[0-9a-f]{16}|\b\d{4}-\d\d-\d\d\b|\b\d\d-\d\d-20\d\d\b"
    r"|(?:\+\d{1,3}|\(\d{2,5}\))(?:[ .-]?\(?\d+\)?)+|\b(?:1-)?\d{3}[ .-]\d{3}[ .-]\d{4}\b",
    re.A,
)
_CANDIDATE = re.compile(
    r"""
    (?<![\w$€£¥₹#+@/\\%&-]) (?<!\d[.,:]) (?<![a-z]\.) (?<![$€£¥₹]\ ) (?<!\d\d\ )
    (?: (?P<spaced>
            [A-Z\d] (?:[\s-]{1,3}(?![AI]\ [a-z])[A-Z\d]\b){3,9}
          | \d{2,4} (?:\ (?:-\ )?\d{2,4}\b){1,3}
          | [A-Z\d]{3,4} (?:\ [A-Z\d]{3,4}\b){1,2} (?=[ \t]*(?:[.\n]|$))
        )
      | [A-Za-z\d]++ (?:-[A-Za-z\d]++)*+
    )
    (?![\w@%/°-] | [.,:]\d | \.[a-z] | \ \d{3} | \ ?[$€£¥₹円元원年]
      | \ (?:seconds|minutes|hours|days|points|characters|USD|EUR|GBP)\b | [ ]digits?\b)
    """,
    re.X | re.A,
)
_SENTENCE_END = re.compile(r"[.!?](?:\n| (?![a-z\d]))|\n\n|。")
_IS = r"(?:is|ist|lautet|est|es|é|è|är|er|je|este|adalah|là|это|είναι|هو|הוא)"
# Between the word for a code and the code: "code for Acme is", "code to sign in:"
_LINK_TO_CODE = re.compile(
    rf"(?:(?:[^:\n]|:\d|\n(?![A-Z])){{0,90}}(?:\b{_IS}\s*:?|[:=>は为是為는은]|คือ)\W*"
    r"|\w{0,4}\s*[-(\[]|\w*(?: \w+)? (?:to|on)(?# Polish, Finnish))"
)
# "123456 is your code", "use 123456 as your code", "123456 - your code"
_LINK_FROM_CODE = re.compile(rf"(?:{_IS}|as|als|como|comme|your|ваш|là)\b|[是がは為为]", re.I)
_ORDER_TO_ENTER = re.compile(
    r"\b(?:enter|use|type|paste|input|(?:verify|in) with)"
    r"(?: (?:this|the|following|number|digits)\b[^:.]{0,60})?:?$",
    re.I,
)
_NEXT_IN_LIST = re.compile(r"[\s,*•-]*(?:or |and |\d+[.)] )?")
_YEAR = re.compile(r"(?:19|20)\d\d(?:-(?:20)?\d\d)?")
_MEASURE = re.compile(r"\d{1,3}-?[a-z-]+|[A-Za-z]+-\d{1,3}")  # 6-digit, 10min, SHA-256
_NAME = re.compile(r"[a-z]?[A-Z][a-z]{2,}\d{0,2}")  # Thanks, iPhone15
_SHOUTED = re.compile(
    r"^(?:VERIFY|CONFIRM|CONTINUE|LOGIN|SIGN-?(?:IN|UP)|LOG-IN|RESET|IMPORTANT|WARNING|NOTE|NEVER"
    r"|HERE|BELOW|VALID|EXPIRED|INVALID|ONLY|HELP|STOP|UNSUBSCRIBE|THANKS|ONE-TIME)$"
)
_DECORATION = " \t\n*_`\"'“”„«»「」【】[]()<>|=#-"


class _Evidence(IntEnum):
    NONE = 0
    HINTED = 1
    """Near the word for a code, or alone on its line in a mail about signing in."""
    SET_APART = 2
    """Alone on its line in a mail about a code, or to be entered."""
    INTRODUCED = 3
    """Right after the word for a code, or alone under a paragraph with that word."""
    STATED = 4
    """A sentence says that this is the code."""


def find(*texts: str) -> list[str]:
    """Each once, in order. Spaces between groups are dropped, and dashes stay."""
    plain = [_plain(text) for text in texts]
    told = any(map(_CODE_WORD.search, plain))
    if not told and not any(map(_SIGNING_IN.search, plain)):
        return []
    found = [each for text in plain for each in _candidates(text, told)]
    # Beside a code that is pointed out, a zip code alone on its line is none.
    best = min(max((evidence for _, evidence in found), default=0), _Evidence.INTRODUCED)
    return list(dict.fromkeys(code for code, evidence in found if evidence >= best))


def _plain(text: str) -> str:
    """Full-width digits become plain ones, and what only looks like a code or its name goes."""
    text = re.sub("[\uff01\uff0c\uff1a\uff1f]", r"\g<0> ", text)  # these hold their own space
    text = re.sub("[\u2010-\u2015]", "-", unicodedata.normalize("NFKC", text))
    text = re.sub("[\r\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]", "", text)
    text = re.sub(r"(?<=\w)(?:\t-\t|\n-\n)", "-", text).replace("\t", " ")  # a box for each group
    return _OTHER_CODE.sub(" ref", _NOISE.sub("/", text))


def _candidates(text: str, told: bool) -> Iterator[tuple[str, _Evidence]]:
    last, used = "", 0  # words that have pointed out one code point out no other
    for match in _CANDIDATE.finditer(text):
        code = re.sub(r"[\s-]", "", match[0]) if match["spaced"] else match[0]
        if needed := _evidence_needed(code, bool(match["spaced"])):
            before = text[max(match.start() - _REACH, used) : match.start()]
            if len(code) == len(last) and _NEXT_IN_LIST.fullmatch(before[1:]):
                evidence = _Evidence.INTRODUCED
            else:
                evidence = _evidence(before, text[match.end() : match.end() + _REACH], told)
            if evidence >= needed:
                yield code, evidence
                if evidence >= _Evidence.INTRODUCED:
                    last, used = code, match.end() - 1


def _evidence_needed(code: str, spaced: bool) -> _Evidence | None:
    """The more it looks like ordinary text, the more. None if it cannot be a code."""
    if not 4 <= len(code) <= 64 or any(p.fullmatch(code) for p in (_CODE_WORD, _NAME, _SHOUTED)):
        return None
    if _YEAR.fullmatch(code) or _MEASURE.fullmatch(code):
        return _Evidence.STATED
    if re.search(r"\d", code):
        return _Evidence.HINTED if re.fullmatch(r"[\d-]{6,}", code) else _Evidence.SET_APART
    scrambled = bool(re.search("(?i:[^aeiouy-]{5}|^[^aeiouy]+$)|[a-z][A-Z].*[a-z][A-Z]", code))
    if not code.isupper():
        return _Evidence.STATED if scrambled or code.count("-") > 1 else None
    if scrambled or "-" in code:
        return _Evidence.SET_APART
    return _Evidence.STATED if spaced or len(code) < 6 else _Evidence.INTRODUCED


def _evidence(before: str, after: str, told: bool) -> _Evidence:
    """`told`: the mail speaks of a code somewhere."""
    intro = before.rstrip(_DECORATION)
    gap = before[len(intro) :]
    ends_line = not after.partition("\n")[0].strip(_DECORATION + ".")
    alone = ends_line and ("\n" in gap or not before)
    sentence = _SENTENCE_END.split(intro)[-1]
    rest = _SENTENCE_END.split(after.partition("\n")[0])[0].lstrip(_DECORATION)
    *named, between = _CODE_WORD.split(sentence)
    # In "the code for your device:" the device is not what follows.
    aside = intro.endswith(":") or alone
    aside &= bool(re.search(r"\b(?:for|on|to|in) (?:your|the|this)\b[^\n,]*$", between))
    if (_OTHER_NUMBER.search(sentence) and not aside) or _SALE.search(f"{sentence} {rest}"):
        return _Evidence.NONE
    if _LINK_FROM_CODE.match(rest) and _CODE_WORD.search(rest[:60]):
        return _Evidence.STATED
    if alone:
        if named and "\n" not in between.strip():
            return _Evidence.STATED
        if _CODE_WORD.search(intro.rpartition("\n\n")[2]):
            return _Evidence.INTRODUCED
        return _Evidence.SET_APART if told else _Evidence.HINTED
    if named and _LINK_TO_CODE.fullmatch(between + gap.strip(" \n*_`")):
        goes_on = re.match(r" (?!and\b)[A-Za-z\d]", after)
        return _Evidence.INTRODUCED if goes_on else _Evidence.STATED
    if named and not between and "\n" not in gap:
        return _Evidence.INTRODUCED
    if _ORDER_TO_ENTER.search(sentence) and (told or _SIGNING_IN.search(f"{sentence} {rest}")):
        return _Evidence.SET_APART
    return _Evidence.HINTED if named and re.fullmatch(r"[\w ]{0,25}", between) else _Evidence.NONE
