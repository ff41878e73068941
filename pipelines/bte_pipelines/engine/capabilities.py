"""What a study can offer a stage."""

from enum import Enum


class Capability(Enum):
    """Each value is the reason that a study which lacks it gives."""

    TEAMMATES = "BoxNet has no pairs of teammates"
    POLICIES = "imports come without policies"
    CHANCES = "not every one of its policies gives the chances of its actions"
    NO_CHANCES = "its policies' chances give exact ones"
    RECORDED = "its episodes were played here"
    TEXT = "only BoxNet trials have texts"
    ENERGY = "its game defines no distance to a goal"
    GROUPS = "its episodes were not imported in groups"
    LABELS = "it is trained without labels, so nothing is named"
    NO_LABELS = "it learns its labels. Run it with --set train.labels=false"


TEAMMATES, POLICIES, CHANCES, NO_CHANCES, RECORDED, TEXT, ENERGY, GROUPS, LABELS, NO_LABELS = (
    Capability
)
