"""The words that people head columns and key records with, and what each says of the values."""

from __future__ import annotations

import re


class Words:
    def __init__(self, words: str) -> None:
        self._words = frozenset(words.split())

    def __contains__(self, word: str) -> bool:
        return word in self._words

    def occur_in(self, heading: str) -> bool:
        return not self._words.isdisjoint(words_of(heading))

    def end(self, heading: str) -> bool:
        """The last word says what a heading is: "image_class" is a class, "class_count" a count."""
        return not self._words.isdisjoint(words_of(heading)[-1:])


PARENT = Words("parent parents parentid hypernym broader ancestor")
CHILD = Words("child children childid hyponym narrower descendant")
EDGE_END = Words("source target from to src dst u v node")
LENGTH = Words("length len weight distance dist cost")
NAME = Words("name title text")
NUMBER = Words("id idx index label no nr num number target y classid")
CODE = Words("id code wnid synset key")
CLASS = Words("class cls label fine leaf species target y classid")
COARSE = Words(
    "coarse super superclass supercategory supergroup top main broad general kingdom domain grandparent"
)
FINE = Words("fine sub subclass subcategory subgroup subtype leaf species breed specific")
RANK = Words(
    "level lvl l rank tier class classes subclasses subcategories members labels cls category group type "
    "label mid middle medium phylum division order suborder superfamily family subfamily tribe genus "
    "subspecies taxon clade department section manufacturer make model variant product item"
)
NOT_A_RANK = Words(
    "file filename filepath path image images img photo url uri link note notes comment comments remark "
    "remarks description definition gloss count size samples total frequency split set fold date time "
    "author license depth unnamed synonyms aliases tags lemmas examples"
)
_OTHER = Words("edge branch of common scientific lineage hierarchy taxonomy full column col")
_ALL = (PARENT, CHILD, EDGE_END, LENGTH, NAME, NUMBER, CODE, COARSE, FINE, RANK, NOT_A_RANK, _OTHER)
_RANK_ORDER = (
    *("coarse", "domain", "kingdom", "phylum", "superclass", "order", "mid", "middle", "family"),
    *("subfamily", "tribe", "genus", "species", "subspecies", "fine"),
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")


def words_of(heading: str) -> list[str]:
    """["parent", "id"] for "parent_id", "ParentID" and "Parent id 2"."""
    return [word.lower() for word in _WORD.findall(heading[:100])]


def is_heading(cell: str) -> bool:
    words = words_of(cell)
    return bool(words) and all(any(word in group for group in _ALL) for word in words)


def rank_number(heading: str) -> int | None:
    """Where a rank stands among its kind, if its heading says so: "level 2", "family", "coarse"."""
    if digits := re.findall(r"[0-9]{1,4}", heading):
        return int(digits[-1])
    return next((_RANK_ORDER.index(word) for word in words_of(heading) if word in _RANK_ORDER), None)


def names_a_rank(heading: str) -> bool:
    return any(group.occur_in(heading) for group in (RANK, COARSE, FINE, PARENT, CHILD))
