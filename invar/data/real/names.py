"""What the words and numbers in a recording's file names say."""

import re

# A date and time, or a Unix time, is a single token however it is punctuated.
_DAY = r"20[0-3]\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?[0-3]\d"
_TIME = r"(?:(?:T|[ _-]+(?:at )?)?[0-2]\d[-:._h]?[0-5]\d[-:._m]?[0-5]\d(?:\.\d+)?)?"
_UNIX = r"1[4-9]\d{8}(?:\d{3})*(?:\.\d+|_\d{6,9})?"
STAMP = re.compile(rf"(?<!\d)(?:{_DAY}{_TIME}|{_UNIX})(?!\d)")
NUMBER = re.compile(rf"{STAMP.pattern}|\d+(?:\.\d+)?")
TOKEN = re.compile(rf"{NUMBER.pattern}|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")
COUNTER = re.compile(r"(?<!\d)0\d{2,5}(?!\d)")
SERIAL = re.compile(r"\d{7,}")

_EPISODE = "ep|eps|episode|demo|traj|trajectory|rollout"
_TAKE = f"{_EPISODE}|run|take|seq|sequence|clip|trial|session|day|task|part|chunk|seg|segment"
EPISODE = re.compile(rf"(?<![a-z])({_EPISODE})[ _-]*\d", re.I)
TAKE = re.compile(rf"(?<![a-z])({_TAKE})[ _-]*\d+|^(train|val|test|success|failure)$", re.I)
BEFORE_LABEL = re.compile(rf"((?<![a-z])({_TAKE})|cam|camera|view)[ _-]*$", re.I)
NUMBERED_CAMERA = re.compile(r"(cam|webcam|camera|view)[ _-]*\d+", re.I)
MASK = re.compile(r"(?<![a-z])(masks?|seg(?![ _-]?\d)|segm|segmentations?|labels?)(?![a-z])", re.I)

# The first kind of word is only ever a camera's. The second may be a task's, as in push_left.
CAMERA_WORD = re.compile(r"[a-z]*(cam|camera)|(agent|front|side|bird)?view|wrist|exterior|overhead")
PLACE_WORD = re.compile(
    r"front|back|rear|top|bottom|side|left|right|head|hand|high|low|base|gripper|ego|eye|scene"
    r"|external|laptop|phone|rgb|colou?r|depth|ir"
)
FILLER = re.compile(rf"observations?|images?|img|videos?|frames?|in|\d+|{_TAKE}")


def words(text: str) -> list[str]:
    return [token.casefold() for token in TOKEN.findall(text)]


def is_view_word(word: str) -> bool:
    return bool(CAMERA_WORD.fullmatch(word) or PLACE_WORD.fullmatch(word))


def names_a_view(text: str) -> bool:
    """Whether `text` says where a camera is and nothing else, as cam_left_wrist does."""
    telling = [word for word in words(text) if not FILLER.fullmatch(word)]
    return bool(telling) and all(map(is_view_word, telling))


def short_name(key: str) -> str:
    """A camera's name without LeRobot's prefix."""
    return re.sub(r"^(observations?[./_])?(images[./_])?(?=.)", "", key)


def spelling_key(key: str) -> str:
    """What all the spellings of a camera's name share."""
    return re.sub(r"^image[./_]|[\W_]", "", short_name(key.casefold())) or key
