"""The built-in defenses by name, in the order that tables show them."""

from defenses.adp import Adp
from defenses.contract import Defense
from defenses.dverge import Dverge
from defenses.fdt.variants import FdtHybrid, FdtRandom, FdtReleased, FdtTarget
from defenses.gal import Gal
from defenses.gaussian_noise import GaussianNoise
from defenses.n_fgsm import NFgsm
from defenses.pgd_at import PgdAt
from defenses.trs import Trs
from defenses.vanilla import Vanilla

DEFENSES: dict[str, type[Defense]] = {
    "vanilla": Vanilla,
    "adp": Adp,
    "gal": Gal,
    "dverge": Dverge,
    "trs": Trs,
    "fdt-random": FdtRandom,
    "fdt-target": FdtTarget,
    "fdt-hybrid": FdtHybrid,
    "fdt-released": FdtReleased,
    "gaussian-noise": GaussianNoise,
    "pgd-at": PgdAt,
    "n-fgsm": NFgsm,
}
