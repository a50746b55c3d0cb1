"""The papers behind a page's estimators."""

from collections.abc import Iterable

from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import labelled
from snrbench.core.papers import RAINFORTH

_ACCENTS = str.maketrans({"é": r"{\'e}", "ö": r"{\"o}", "ü": r"{\"u}", "Ö": r"{\"O}"})
PAPERS = {record.paper.short: record.paper for record in BUILT_IN.values() if record.paper}


def cited(labels: Iterable[str]) -> dict[str, list[str]]:
    """What each paper is cited for: the SNR, and the built-in ones among the estimators."""
    names, uses = {labelled(label).name for label in labels}, {RAINFORTH.short: ["the SNR"]}
    for name, record in BUILT_IN.items():
        if name in names and record.paper:
            uses.setdefault(record.paper.short, []).append(name)
    return uses


def bibtex(papers: Iterable[str]) -> str:
    entries = []
    for short in papers:
        _, authors, title, where, arxiv = PAPERS[short]
        surname, *_, year = short.split()
        # The inner braces keep the title's capitals.
        fields = {"author": authors.replace(", ", " and "), "title": f"{{{title}}}"}
        fields |= where | {"year": year}
        fields |= {"eprint": arxiv, "archiveprefix": "arXiv"} if arxiv else {}
        kind, key = "article" if "journal" in where else "inproceedings", surname.lower() + year
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items())
        entries.append(f"@{kind}{{{key.replace('é', 'e')},\n{lines.translate(_ACCENTS)}}}\n")
    return "\n".join(entries)
