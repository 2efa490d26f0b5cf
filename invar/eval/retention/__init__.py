"""Retention: what the encoder still knows about real images, beside its backbone."""

from collections.abc import Sequence

from invar._utils.files import Format
from invar._utils.progress import track
from invar._utils.results import NOWHERE, Result, ResultFiles
from invar.eval.models import EvalModel, ModelPair
from invar.eval.retention.probe import Probe
from invar.metrics.intervals import Bootstrap, change, summarise

FORMAT = Format("retention", 1)


def retention(
    subjects: ModelPair, reads: Sequence[Probe], outputs: ResultFiles = NOWHERE
) -> Result:
    inputs = subjects.inputs | {read.name: read.inputs for read in reads}
    outputs.check(inputs)

    def measure(subject: EvalModel, label: str) -> dict[str, Bootstrap]:
        figures: dict[str, Bootstrap] = {}
        with track(label, sum(read.work for read in reads)) as advance:
            for read in reads:
                advance(0, read.name)
                figures |= read.measure(subject, advance)
        return figures

    after, before = subjects.each(measure)
    result = {
        "encoder": subjects.encoder.name,
        **summarise(after),
        "backbone": {"encoder": subjects.backbone.name, **summarise(before)},
        "change": change(after, before),
        "samples": {read.name: read.samples for read in reads},
        "warnings": [line for read in reads for line in read.warnings],
        "problems": list(dict.fromkeys(line for read in reads for line in read.problems)),
        "inputs": inputs,
    }
    return outputs.write(FORMAT.stamp(result))
