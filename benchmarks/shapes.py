"""Random shapes for `invar render --meshes`, so that a long run cannot learn its objects."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

Mesh = tuple[np.ndarray, np.ndarray]  # vertices (V, 3), faces (F, 3)


def turned(rng: np.random.Generator, sides: int) -> Mesh:
    """A random profile, spun about z. With four sides it is a stack of boxes and wedges."""
    radius, height = rng.uniform(0.15, 0.5), 0.0
    profile = [(0.0, height), (radius, height)]
    for length in rng.dirichlet(np.full(rng.integers(1, 5), 2)):
        change = rng.choice(["step", "slope", "none"])
        radius = radius if change == "none" else rng.uniform(0.08, 0.5)
        profile += [(radius, height)] if change == "step" and height else []
        profile.append((radius, height := height + length))
    profile.append((0.0, height))
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    vertices = [(r * np.cos(a), r * np.sin(a), z) for r, z in profile for a in angles]
    faces = []
    for ring in range(len(profile) - 1):
        for side in range(sides):
            here, beside = ring * sides + side, ring * sides + (side + 1) % sides
            faces += [(here, beside, beside + sides)] if profile[ring][0] else []
            faces += [(here, beside + sides, here + sides)] if profile[ring + 1][0] else []
    depth = 1 if sides > 4 else rng.uniform(0.4, 1.6)
    return np.multiply(vertices, (1, depth, rng.uniform(0.4, 2))), np.array(faces)


def shape(rng: np.random.Generator) -> Mesh:
    """One turned body, with up to two smaller ones sticking out of it."""
    vertices, faces = turned(rng, rng.choice([4, 6, 16], p=(0.3, 0.1, 0.6)))
    top = vertices[:, 2].max()
    for _ in range(rng.choice(3, p=(0.5, 0.3, 0.2))):
        limb, its_faces = turned(rng, rng.choice([4, 8]))
        turn = Rotation.from_euler("yz", (rng.uniform(0.5, np.pi / 2), rng.uniform(0, 2 * np.pi)))
        limb = turn.apply(limb * rng.uniform(0.3, 0.7))
        limb[:, 2] += top * rng.uniform(0.4, 0.9)
        faces = np.vstack([faces, its_faces + len(vertices)])
        vertices = np.vstack([vertices, limb])
    return vertices, faces


def write_shapes(folder: Path, count: int = 1000) -> None:
    folder.mkdir(parents=True)
    for number in range(count):
        vertices, faces = shape(np.random.default_rng(number))
        lines = [f"v {x:.4f} {y:.4f} {z:.4f}\n" for x, y, z in vertices]
        lines += [f"f {a} {b} {c}\n" for a, b, c in faces + 1]
        (folder / f"shape{number:04d}.obj").write_text("".join(lines))
