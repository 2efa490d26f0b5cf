"""The further kinds of object that a pretraining corpus draws from.

None is like an object of the val and test splits, or of the transfer tasks.
"""

from invar.sim.objects.assembly import AssembledKind
from invar.sim.objects.kitchen import KITCHEN
from invar.sim.objects.toys import TOYS
from invar.sim.objects.workshop import WORKSHOP

MORE_KINDS: tuple[AssembledKind, ...] = (*WORKSHOP, *KITCHEN, *TOYS)
