"""The built-in attacks by name. Their libraries load only when one runs."""

from attacks.autoattack import APGD, AutoAttack, Square
from attacks.contract import Attack
from attacks.curve import CurveAttack
from attacks.cw import CarliniWagner
from attacks.gradient import BIM, FGSM, MIM, PGD
from attacks.mora import MORA, MultiTargetMORA
from attacks.spsa import SPSA, SurrogateSPSA
from attacks.transfer import Transfer
from attacks.triage import Triage

ATTACKS: dict[str, type[Attack]] = {
    "fgsm": FGSM,
    "bim": BIM,
    "mim": MIM,
    "pgd": PGD,
    "mora": MORA,
    "mora-mt": MultiTargetMORA,
    "triage": Triage,
    "curve": CurveAttack,
    "autoattack": AutoAttack,
    "apgd": APGD,
    "square": Square,
    "cw": CarliniWagner,
    "spsa": SPSA,
    "spsa-surrogate": SurrogateSPSA,
    "transfer": Transfer,
}
