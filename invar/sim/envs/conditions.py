"""The appearance shifts that an episode can be rendered under. This imports no MuJoCo."""

# The appearance factors that each condition randomizes, once for each episode.
CONDITIONS: dict[str, tuple[str, ...]] = {
    "clean": (),
    "lighting": ("lights", "sensor"),
    "surfaces": ("materials", "table", "background"),
    "clutter": ("clutter",),
    "all": ("lights", "sensor", "materials", "table", "background", "clutter"),
    "objects": (),  # The task changes its objects, and the appearance stays clean.
}
