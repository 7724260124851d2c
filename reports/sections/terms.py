"""The words of a ranking, explained beside it."""

import re

from reports.analysis.grouping import EXTERNAL, Condition, Scope, grouped
from reports.model.table import About, Cell, Row, Table
from reports.records import Model
from reports.text import budget

DEFENSES = {
    "vanilla": "Ordinary training, with no defense.",
    "fdt-random": "Frequency-domain transformation (FDT): noise replaces each image's weak "
    "frequencies.",
    "fdt-target": "FDT in which the weak frequencies come from a targeted adversarial image.",
    "fdt-hybrid": "Frequency-domain transformation (FDT) with both noise and targeted adversarial "
    "images in the weak frequencies.",
    "fdt-released": "FDT as its authors' released code does it.",
    "adp": "Adaptive diversity promoting: members disagree about the wrong classes.",
    "gal": "Gradient alignment loss: members' input gradients point apart.",
    "dverge": "Each member trains on the features that fool the others.",
    "trs": "Transferability reduced smooth: small input gradients that point apart.",
    "pgd-at": "Adversarial training on PGD images.",
    "n-fgsm": "Adversarial training from one noisy gradient step.",
    "gaussian-noise": "Training on images with Gaussian noise.",
    "trades": "Adversarial training that keeps clean and attacked predictions close.",
    "hat": "Helper-based adversarial training, which keeps margins from growing too wide.",
    "adp-at": "ADP with adversarial training.",
    "dverge-at": "DVERGE with adversarial training.",
    "igat": "Interactive global adversarial training: members share out the ensemble's "
    "adversarial images.",
    EXTERNAL: "Weights that were given, and not trained here.",
}
SUITES = {
    "fast": "PGD, and then MORA, an attack made for ensembles.",
    "standard": "PGD, MORA (made for ensembles), its targeted form, and AutoAttack.",
    "triage": "An attack that repairs masked gradients, and spends its steps on images near to "
    "breaking.",
}
REPAIRS = {
    "straight-through": "the gradient was passed around a step that blocks or distorts it.",
    "inner-scores": "the attack used the scores from before the model hides or combines them.",
    "soft-relu": "ReLUs were smoothed in the backward pass.",
    "neighbours": "the gradient was averaged over nearby images, since the loss is rough.",
    "queries": "a random search used the model's outputs, and no gradient.",
    "mean-loss": "the attack raised the mean loss over the model's random draws.",
    "arc": "ARC, an attack made for ensembles that choose a member at random.",
}
NUMBERS = {
    "Worst case": "The share of images that are right when clean, under every attack of the "
    "suite, and under any other stored attack at this or a smaller ε. A stronger attack can only "
    "lower it.",
    "Seed": "One training run. Comparing two methods, and not just two sets of weights, takes "
    "several.",
}


def terms_table(scope: Scope) -> Table:
    terms: list[tuple[str, str, About]] = []
    for explain in (_budget, _suite):
        for (term, meaning), alike in grouped(scope.rankings, explain).items():
            terms.append((term, meaning, About(ranking=tuple(scope.rankings[c] for c in alike))))
    terms += [(term, meaning, About()) for term, meaning in NUMBERS.items()]
    for defense, series in grouped(scope.series, lambda each: each.first.defense).items():
        own = (s.name if defense == EXTERNAL else s.name.partition(", ")[0] for s in series)
        names = "; ".join(dict.fromkeys(own))
        ranked_in = (n for c, n in scope.rankings.items() if c.results.keys() & series)
        about = About(defense=tuple(each.key for each in series), ranking=tuple(ranked_in))
        if about.ranking:
            terms.append((names, _defense(series[0].first), about))
    return Table(
        f"terms-{scope.slug}",
        f"The terms of the rankings on {scope.name}.",
        [Cell("Term"), Cell("Meaning")],
        [Row([Cell(term, about=about), Cell(meaning)]) for term, meaning, about in terms],
        prose=True,
        about=About(dataset=(scope.slug,)),
    )


def in_levels(eps: float) -> str:
    """An L∞ budget in 255ths, the steps of an 8-bit pixel."""
    return f"{255 * eps:.3g}/255"


def _budget(condition: Condition) -> tuple[str, str]:
    eps = condition.first.eps or 0
    limit = {
        "linf": f"each pixel by {eps:.3g}, which is {in_levels(eps)}",
        "l2": f"the image by a Euclidean distance of {budget(eps)}",
        "l1": f"the values by amounts that add up to {budget(eps)}",
        "l0": f"{budget(eps)} values at will, and each colour of a pixel counts as one value",
    }[condition.first.norm or "linf"]
    return condition.threat, f"The budget: an attack may change {limit}. Pixels lie in 0 to 1."


def _suite(condition: Condition) -> tuple[str, str]:
    suite = str(condition.first.suite)
    listed = f"{', '.join(condition.first.broken_by)}."
    return suite, f"The suite of attacks: {SUITES.get(suite.rpartition('-v')[0], listed)}"


def _defense(model: Model) -> str:
    parts = model.defense.split("+")
    if len(parts) > 1:
        return " ".join(f"{part}: {DEFENSES.get(part, 'A plug-in.')}" for part in parts)
    title = re.search(r"\btitle\s*=\s*\{(.+)\}", "\n".join(model.citations))
    cited = f", after “{re.sub('[{}]', '', title[1])}”" if title else ""
    return DEFENSES.get(model.defense, f"A plug-in{cited}.")
