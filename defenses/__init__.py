"""Training methods for ensembles. Internal: the public API is `bench`."""

from defenses.adp import Adp, AdpAt
from defenses.defense import Defense
from defenses.dverge import Dverge, DvergeAt
from defenses.fdt.variants import FdtHybrid, FdtRandom, FdtReleased, FdtTarget
from defenses.gal import Gal
from defenses.hat import Hat
from defenses.igat import Igat
from defenses.n_fgsm import NFgsm
from defenses.pgd_at import PgdAt
from defenses.trades import Trades
from defenses.trs import Trs
from defenses.vanilla import GaussianNoise, Vanilla

# In the order that tables show them.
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
    "trades": Trades,
    "hat": Hat,
    "adp-at": AdpAt,
    "dverge-at": DvergeAt,
    "igat": Igat,
}
DEFAULT_DEFENSES = ("vanilla", "fdt-hybrid")
