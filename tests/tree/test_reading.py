"""Label order, what a node is, ambiguous files and broken ones."""

import json
import re
import sys

import openpyxl
import pytest

from hypstructure_ext import LabelTree

COCO_CATEGORIES = [{"id": i, "name": name, "supercategory": "pet"} for i, name in ((9, "cat"), (3, "dog"))]


@pytest.fixture
def read(tmp_path):
    def read(name, text, *classes, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return LabelTree.from_file(tmp_path / name, *classes, **options)

    return read


@pytest.mark.parametrize(
    ("name", "text", "classes"),
    [
        ("t.txt", "0 1\n0 2\n1 10\n1 9\n2 100\n", ["9", "10", "100"]),
        ("t.txt", "r a\nr Z\nr b10\nr b9\nr 5\n", ["5", "Z", "a", "b10", "b9"]),
        ("t.csv", "label,coarse,fine\n2,a,cat\n0,a,dog\n1,b,car\n", ["dog", "car", "cat"]),
        ("t.csv", "coarse,fine,class_id\na,cat,3\na,dog,1\nb,car,2\na,dog,1\n", ["dog", "car", "cat"]),
        ("t.csv", "coarse_id,coarse,fine_id,fine\n0,a,2,cat\n0,a,0,dog\n1,b,1,car\n", ["dog", "car", "cat"]),
        ("t.csv", "id,label,group,class\n0,2,a,cat\n1,0,a,dog\n2,1,b,car\n", ["dog", "car", "cat"]),
        ("t.csv", ",fine,coarse\n1,dog,a\n2,car,b\n3,cat,a\n", ["dog", "car", "cat"]),
        ("t.csv", "#,fine,coarse\n0,dog,a\n1,car,b\n2,cat,a\n", ["dog", "car", "cat"]),
        ("t.csv", "0,dog,a\n1,car,b\n2,cat,a\n", ["dog", "car", "cat"]),
        ("t.csv", "a,dog,0\nb,car,1\na,cat,2\n", ["dog", "car", "cat"]),
        ("t.csv", "a,b,label\npet,dog,0\npet,cat,2\ntoy,car,1\n", ["dog", "car", "cat"]),
        ("t.csv", "group,class,label\npet,dog,0\npet,,2\ntoy,car,1\n", ["dog", "car", "pet"]),
        ("t.csv", "parent,child,label\nr,a,\na,dog,0\na,cat,2\nr,car,1\n", ["dog", "car", "cat"]),
        ("t.csv", "id,name,parent\n1,r,\n2,dog,r\n3,a,r\n4,car,a\n5,cat,a\n", ["dog", "car", "cat"]),
        ("t.csv", "id,parent_id,name\n1,0,a\n2,0,b\n3,1,dog\n4,2,car\n5,1,cat\n", ["dog", "car", "cat"]),
        ("t.csv", "fine_label,coarse_label\n0,1\n1,1\n2,0\n10,0\n", ["0", "1", "2", "10"]),
        ("t.csv", "superclass,class\n0,1\n0,2\n1,4\n1,3\n", ["2", "3", "4"]),
        ("t.csv", "0.0e+00,1.0e+00\n0.0e+00,2.0e+00\n1.0e+00,3.0e+00\n", ["2", "3"]),
        ("t.csv", "7,6,1\n2,0\n3,0\n4,1\n", ["2", "3", "4", "7"]),
        ("t.json", '{"name": "text", "title": "text", "size": "number"}', ["name", "size", "title"]),
        ("t.txt", "pet/big cat\npet/big dog\n", ["big cat", "big dog"]),
        ("t.txt", "pet:\n- cat\n- dog\ntoy:\n- car\n", ["car", "cat", "dog"]),
        ("t.tsv", "Superclass\tClasses\npet\tcat, dog\ntoy\tcar, top\n", ["car", "cat", "dog", "top"]),
        ("t.csv", "parent,child\nNA,x\nr,y\nr,z\n", ["x", "y", "z"]),
        ("t.json", json.dumps({"images": [], "categories": COCO_CATEGORIES}), ["dog", "cat"]),
        ("t.tsv", "group\tclasses\npet\tcat, puss\npet\tdog, hound\n", ["cat, puss", "dog, hound"]),
        ("t.tsv", "2\ta > cat\n0\ta > dog\n1\tb > car\n", ["dog", "car", "cat"]),
        ("t.json", '{"a": {"cat": 2, "dog": 0}, "b": {"car": 1}}', ["dog", "car", "cat"]),
        ("t.json", '{"edges": [["r", "a"], ["r", "b"]], "classes": ["b", "a"]}', ["b", "a"]),
        ("t.yaml", "name: r\nchildren: [{name: a, label: 1}, {name: b, label: 0}]", ["b", "a"]),
        ("t.yaml", "r: [no, 007, 1.10, null, 2024-01-01]", ["007", "1.10", "2024-01-01", "no", "null"]),
        ("t.yaml", "people:\n  children: [boy]\n  adults: [man]\n", ["boy", "man"]),
        ("t.yaml", "tree: [oak, elm]\n", ["elm", "oak"]),
        ("t.yaml", "a: &both [x, y]\nb: [z, w]\nr: [a, b]\nc: *both\n", ["w", "x", "y", "z"]),
        ("t.txt", "Food, Drink > Tea\nFood, Drink > >5 kg\nToys\n", [">5 kg", "Tea", "Toys"]),
        ("t.nwk", "('it''s':1,'a, (b)':2,c_d:3);", ["a, (b)", "c_d", "it's"]),
        ("t.txt", "/m/0 /m/2\n/m/0 /m/1\n", ["/m/1", "/m/2"]),
    ],
)
def test_label_order(read, name, text, classes):
    assert read(name, text).classes == classes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "r,a,0.5\na,x,2\nr,y,0\n"),
        ("t.csv", "child;parent;length\na;r;0,5\nx;a;2\ny;r;0\n"),
        ("t.txt", "x a 2\ny r 0\na r 5e-1\nx a 7\n"),
        ("t.csv", "group,class,distance\nr,x,2\nr,y,0.5\n"),
        ("t.nwk", "((x:2)a:0.5,y:0)r:9;"),
        ("t.yaml", "name: r\nchildren: [{name: y, length: 0}, {name: x, branch_length: 2.5}]"),
    ],
)
def test_lengths(read, name, text):
    assert read(name, text).class_distances().tolist() == [[0, 2.5], [2.5, 0]]


def test_a_node_is_its_path_in_ranks_and_its_name_in_edges(read):
    rows = "pet,cat\npet,other\ntoy,car\ntoy,other\n"
    by_path = read("t.csv", "coarse,fine\n" + rows)
    assert by_path.classes == ["car", "cat", "pet > other", "toy > other"]
    assert by_path == read("t.txt", rows.replace(",", " > "))
    assert read("t.csv", "parent,child\n" + rows).classes == ["car", "cat", "other"]
    assert read("t.yaml", "pet: [cat, other]\ntoy: [car, other]").classes == ["car", "cat", "other"]


def test_ranks_in_no_order(read):
    tree = read("t.csv", "species,order,family\na,O,f\nb,O,f\nc,O,g\nd,P,h\ne,P,h\n")
    assert tree == LabelTree.from_paths(map(list, ["Ofa", "Ofb", "Ogc", "Phd", "Phe"]))


def test_fine_names_that_repeat_under_every_parent(read):
    rows = [(crop, state) for crop in ("apple", "corn", "grape") for state in ("healthy", "sick")]
    tree = read("t.csv", "crop,state\n" + "\n".join(map(",".join, rows)), columns=["crop", "state"])
    assert tree.class_distances().sum() == LabelTree.from_paths(rows).class_distances().sum()


@pytest.mark.parametrize(
    ("name", "text", "advice", "options", "classes"),
    [
        ("t.csv", "Reich,Art\nTier,Hund\nTier,Kuh\n", "header=True", {"header": True}, "Hund,Kuh"),
        ("t.csv", "toy,car\npet,cat\npet,dog\n", "header=False", {"header": False}, "car,cat,dog"),
        ("t.txt", "Odd ones\na > x\na > y\n", "header=False", {"header": False}, "Odd ones,x,y"),
        ("t.txt", "a b\nb c\n", "child-parent", {"format": "child-parent"}, "a"),
        ("t.csv", "a,x\na,y\nb,y\nb,z\n", 'format="edges"', {"format": "parent-child"}, "x,y,z"),
        ("t.csv", "r,y,1\nr,x,2\n", "lengths or labels", {"format": "ranks"}, "y,x"),
        ("t.json", '{"0": 1, "1": 1, "2": 0}', 'format="ranks"', {"format": "ranks"}, "0,1,2"),
        ("t.csv", "id,class,group\na,x,g\nb,x,g\nc,y,g\n", "single images", {"columns": [2, 1]}, "x,y"),
        ("t.txt", "Products\na > x\na > y\n", "header=False", {"header": True}, "x,y"),
        ("t.txt", "r a x\nr a y\nr z\n", 'format="ranks"', {"format": "ranks"}, "x,y,z"),
        ("t.txt", "r > a\na > x\n", 'format="paths"', {"format": "paths"}, "a,x"),
        ("t.csv", "l1,l2,l3\nr,a,x\nr,b,NA\nr,c,NA\n", "missing=['NA']", {"missing": ["NA"]}, "b,c,x"),
        ("t.csv", "parent,child,z\nr,a,5\nr,b,2\n", "columns", {"columns": [0, 1]}, "a,b"),
        ("t.csv", "1,,r\n2,1,a\n3,1,b\n", "columns=[1, 0]", {"format": "edges", "columns": [1, 0]}, "2,3"),
        ("t.csv", "family,species,latin\nf,a,x\nf,b,y\n", "columns", {"columns": [0, 2]}, "x,y"),
        ("t.csv", "r,a\na,Pet\npet,x\npet,y\na,z\n", "two ways", {"format": "edges"}, "Pet,x,y,z"),
        ("t.json", '{"cat": ["pet"], "dog": ["pet"]}', 'format="paths"', {"format": "paths"}, "cat,dog"),
        ("t.json", '{"r": {"a": 0.5, "b": 2}}', 'format="nested"', {"format": "nested"}, "a,b"),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, name, text, advice, options, classes):
    with pytest.raises(ValueError, match=re.escape(advice)):
        read(name, text)
    assert read(name, text, **options).classes == classes.split(",")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", "", "empty"),
        ("t.csv", "# nothing\n", "no rows"),
        ("t.csv", "parent,child\n", "a header and no rows"),
        ("t.txt", "cat\ndog\n", "no hierarchy"),
        ("t.csv", "r,a\na,b\nb,c\nc,a\nr,x\nr,y\n", "cycle: 'a' -> 'b' -> 'c' -> 'a'"),
        ("t.csv", "a,b\nb,a\n", "cycle"),
        ("t.csv", "parent,child\nr,a\na,a\n", "cycle: 'a' -> 'a'"),
        ("t.csv", "r,a,1\n\na,b,-2\na,c,1\n", "line 3: the edge 'a' -> 'b' has length '-2'"),
        ("t.csv", "r,a,1\na,b,long\na,c,1\n", "line 2"),
        ("t.csv", "r;a;1,500\na;b;1\na;c;1\n", "decimals or thousands"),
        ("t.csv", "r,a\na,b\na,c\na,", "line 4 has no child"),
        ("t.csv", "r,a\na,b\na,c\nani", "line 4 has no child"),
        ("t.csv", 'r,a\na,"b\na,c\n', "line 2 has a quote"),
        ("t.csv", "parent,child\nr,a\nr,b,c\n", "line 3 has more cells"),
        ("t.csv", "group,class\na,x\na,y\nTotal,\n", "line 4 looks like a row of totals"),
        ("t.csv", "l1,l2,l3\nr,a,x\nr,a,y\n,a,z\n", "line 4 has no 'l1'"),
        ("t.csv", "label,group,class\n0,a,x\n0,a,y\n1,b,z\n", "one number of its own"),
        ("t.csv", "label,group,class\n0,a,x\n#REF!,a,y\n2,b,z\n", "line 3 has '#REF!'"),
        ("t.csv", "label,group,class\n0,a,x\n,a,y\n2,b,z\n", "'y' has no number"),
        ("t.csv", "parent,length\nr,1\nr,2\n", "needs a column of parents and a column of children"),
        ("t.csv", "r,a\nr,é\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("t.csv", "r,a\n".encode("utf-16-le"), "UTF-8"),
        ("t.csv", "a,b\n" + "a," * 5000, "limit is 1,024"),
        ("t.txt", "a > b\na > c >\n", "line 2 has an empty step"),
        ("t.json", '{"a": ["b",\n "c', "line 2.*cut off"),
        ("t.json", '{"a":' * 100_000, "nested too deeply"),
        ("t.json", '{"name": "r", "children": [{"children": ["a"]}]}', "under 'r' has no name"),
        ("t.json", '{"name": "r", "kinds": ["a"]}', "may or may not hold children"),
        ("t.json", "7", "no list or mapping"),
        ("t.yaml", "a:\n  - b\n c: [", "line 3"),
        ("t.yaml", "[" * 100_000, "nest"),
        ("t.yaml", "a: &x {b: *x}", "cycle"),
        ("t.yaml", "a: [b]\n---\nc: [d]\n", "2 YAML documents"),
        ("t.nwk", "((a,b),\n(c,d", "line 2.*cut off"),
        ("t.nwk", "(" * 100_000, "cut off"),
        ("t.nwk", "(a:1,b:-1);", "line 1, column 10.*'b' has length '-1'"),
        ("t.nwk", "(a,'b);", "no partner"),
        ("t.nwk", "(a,,b);", "no name"),
        ("t.nwk", "((a,b),(a,c));", "2 leaves are named 'a'"),
        ("t.nwk", "(a,b);\n(c,d);", "line 2.*one tree"),
        ("t.xlsx", b"PK\x03\x04", "cut off"),
        ("t.pkl", "x", "not read"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_is_named_with_the_cause(read, name, text, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(name, text)


def test_bad_options(read):
    text = "order,family\na,x\na,y\n"
    with pytest.raises(ValueError, match="nearest: 'family'"):
        read("t.csv", text, columns=["order", "famly"])
    with pytest.raises(ValueError, match="format must be one of"):
        read("t.csv", text, format="excel")
    with pytest.raises(TypeError, match="columns must be a list"):
        read("t.csv", text, columns="order")


def test_deep_newick(read):
    tree = read("t.nwk", "(" * 5000 + "x" + "".join(f",c{i})" for i in range(5000)) + ";")
    assert (tree.num_classes, tree.height) == (5001, 5000)


def test_yaml_aliases_do_not_multiply(read):
    text = "n0: &n0 [x, y]\n" + "".join(
        f"n{i + 1}: &n{i + 1} {{a{i}: *n{i}, b{i}: *n{i}}}\n" for i in range(60)
    )
    assert read("t.yaml", text).classes == ["x", "y"]


def test_two_sheets_with_tables(tmp_path):
    book = openpyxl.Workbook()
    for sheet, names in ((book.active, "xy"), (book.create_sheet("new"), "vw")):
        for row in (("group", "class"), ("a", names[0]), ("a", names[1])):
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="pass sheet="):
        LabelTree.from_file(tmp_path / "t.xlsx")
    assert LabelTree.from_file(tmp_path / "t.xlsx", sheet="new").classes == ["v", "w"]


@pytest.mark.parametrize(("name", "module"), [("t.xlsx", "openpyxl"), ("t.yaml", "yaml")])
def test_a_missing_parser_names_the_extra(read, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"hypstructure\[formats\]"):
        read(name, "a: [b]")


def test_the_papers_folder(tmp_path):
    (tmp_path / "class_hierarchy.txt").write_text("n0 n1\nn1 n2\nn1 n3\nn0 n4\n")
    (tmp_path / "node_names.txt").write_text("n0\tall\nn1\tsmall pet\n")
    listing = [[1, "n2", "cat"], [0, "n4", "car"], [2, "n3", "dog"]]
    (tmp_path / "dataset_class_info.json").write_text(json.dumps(listing))
    tree = LabelTree.from_file(tmp_path)
    assert tree.classes == ["n4", "n2", "n3"]
    assert tree.display_names == ("all", "small pet", "cat", "dog", "car")

    (tmp_path / "dataset_class_info.json").write_text(json.dumps([*listing, [3, "n9", "owl"]]))
    with pytest.raises(ValueError, match="1 of 4 classes is not in the tree: 'n9'"):
        LabelTree.from_file(tmp_path)
    assert LabelTree.from_file(tmp_path, ["dog", "n4"]).class_distances()[0, 1] == 3

    (tmp_path / "dataset_class_info.json").write_text(json.dumps(listing[1:]))
    with pytest.raises(ValueError, match=r"dataset_class_info\.json: its 2 labels must count up"):
        LabelTree.from_file(tmp_path)


def test_classes_from_a_file_or_a_folder(read, tmp_path):
    text = "r,cat\nr,dog\nr,owl\n"
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfowl\r\ncat\r\n\r\n")
    (tmp_path / "classes.json").write_text('{"1": "cat", "0": "owl"}')
    for name in ("owl", "dog"):
        (tmp_path / "train" / name).mkdir(parents=True)
    assert read("t.csv", text, tmp_path / "classes.txt").classes == ["owl", "cat"]
    assert read("t.csv", text, tmp_path / "classes.json").classes == ["owl", "cat"]
    assert read("t.csv", text, tmp_path / "train").classes == ["dog", "owl"]
