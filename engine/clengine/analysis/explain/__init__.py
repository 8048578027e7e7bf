"""The equations of a spec, derived from its system and written for a reader.

`sums` puts indices on a term's formula, with the letters of `notation`. The modules
that `explain` calls make the sections of a `document`, and `formats` and `printer` write it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from clengine.analysis.explain import (
    extent,
    fields,
    integration,
    learning,
    motion,
    network,
    phases,
    training,
)
from clengine.analysis.explain.document import Block, Name
from clengine.analysis.explain.formats import Latex, Markdown, PlainText
from clengine.analysis.explain.notation import Notation
from clengine.analysis.explain.programs import kernel_text, plan_text
from clengine.checking import Checked, check
from clengine.spec.load import Settings, Source


@dataclass(frozen=True, repr=False)
class Explanation:
    """`str()` gives plain text, and a notebook shows it as typeset mathematics."""

    title: Name
    blocks: tuple[Block, ...]
    checked: Checked = field(compare=False)

    def __repr__(self) -> str:
        return PlainText()(self.title, self.blocks)

    @property
    def latex(self) -> str:
        """A whole document. Its equations need only amsmath."""
        return Latex.document(self._repr_latex_())

    @property
    def plan(self) -> str:
        """The statements of each routine that a run uses."""
        return plan_text(self.checked)

    @property
    def kernel(self) -> str:
        """The text that the numba backend compiles for each, with the layout that it chooses."""
        return kernel_text(self.checked)

    def _repr_latex_(self) -> str:
        return Latex()(self.title, self.blocks)

    def _repr_markdown_(self) -> str:
        return Markdown()(self.title, self.blocks)


def explain(
    spec: Source | Checked, *, set: Settings = (), plugins: Iterable[object] = ()
) -> Explanation:
    """The energy, motion, phases, learning rule, loss and sizes of a spec. Nothing is run.

    Of a sweep, it shows the first member.
    """
    checked = spec if isinstance(spec, Checked) else check(spec, set=set, plugins=plugins)
    first = checked.job.cohorts[0]
    notation = Notation(first.setup, (s for c in checked.job.cohorts for s, _ in c.parts))
    before = [
        *extent.sweep(checked),
        *network.units(notation),
        *fields.definitions(notation),
        *network.energy(notation),
    ]
    after = [
        *motion.motion(notation),
        *integration.integration(notation),
        *phases.phases(notation, first.counts),
        *learning.rule(notation),
        *learning.loss(notation, is_scored=bool(first.scored_sets)),
        *training.training(first),
        *extent.sizes(checked),
    ]
    legend = network.legend(notation, before + after)
    return Explanation(Name(checked.name), (*before, *legend, *after), checked)
