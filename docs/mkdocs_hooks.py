"""Gives the built site the repository's layout, so that a relative link works in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = (
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "CITATION.cff",
    "config/*",
    "examples/*",
    "src/snrbench/backends/*/models/built_in.py",
    "docs/**/*",
)


def on_files(files, config):
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = (path for pattern in PUBLISHED for path in ROOT.glob(pattern) if path.is_file())
    ours = [
        File(path.relative_to(ROOT).as_posix(), ROOT, config.site_dir, config.use_directory_urls)
        for path in sorted(paths)
        if not path.name.startswith("mkdocs_hooks")
    ]
    return Files(of_theme + ours)
