"""Korean joins particles to a noun, and some take their form from the noun's last sound."""

import regex

_PARTICLES = (
    "은 는 이 가 을 를 과 와 의 에 에서 에게 에게서 한테 한테서 께 께서 으로 로 으로서 로서 으로써 로써 도 만 뿐 들 "
    "부터 까지 보다 처럼 만큼 같이 마다 조차 마저 밖에 대로 하고 랑 나 든지 라도 라고 라는 란 며 요 "
    "이다 입니다 입니까 이에요 예요 이고 인 인데 이었다 였다 이었습니다 였습니다 이었어요 였어요"  # The copula.
)
_ENDING = regex.compile(r"\L<particles>{1,3}(?!\p{Hangul})", particles=_PARTICLES.split())
_FORMS = "은/는 이/가 을/를 과/와 으로/로 이랑/랑 이나/나 이라/라 이에요/예요 이었/였"
_FINALS, _RIEUL = 28, 8  # Unicode orders syllables by their final consonant last, and 0 is none.


def is_hangul(character: str) -> bool:
    return "가" <= character <= "힣"


def particles_at(text: str, position: int) -> str:
    """The rest of the word, if it is nothing but particles."""
    return ending[0] if (ending := _ENDING.match(text, position)) else ""


def agreeing(noun: str, particles: str) -> str:
    """As they are written after it. The last sound of a noun in another script is not known."""
    if is_hangul(noun[-1]):
        final = (ord(noun[-1]) - ord("가")) % _FINALS
        for after_consonant, after_vowel in (forms.split("/") for forms in _FORMS.split()):
            for form in (after_consonant, after_vowel):
                if particles == form or (form != "이" and particles.startswith(form)):  # 이 also opens the copula.
                    is_open = not final or (final == _RIEUL and after_vowel == "로")
                    return (after_vowel if is_open else after_consonant) + particles[len(form) :]
    return particles
