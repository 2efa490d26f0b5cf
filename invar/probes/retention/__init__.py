"""Retention: what the encoder still knows about real images, beside its backbone."""

from collections.abc import Sequence

from invar.files import Format
from invar.metrics.intervals import Resampled, change, summarise
from invar.probes.retention.read import Read
from invar.probes.subjects import Subject, Subjects
from invar.progress import track
from invar.results import NOWHERE, Outputs, Result

FORMAT = Format("retention", 1)


def retention(subjects: Subjects, reads: Sequence[Read], outputs: Outputs = NOWHERE) -> Result:
    inputs = subjects.inputs | {read.name: read.inputs for read in reads}
    outputs.check(inputs)

    def measure(subject: Subject, label: str) -> dict[str, Resampled]:
        figures: dict[str, Resampled] = {}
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
