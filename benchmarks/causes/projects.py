"""Each function fills a folder, and returns a command with the text of its cause. Many lines mention errors falsely."""

import json

TOPICS = ("parse", "error_handling", "retry_after_failure", "invalid_input", "timeout", "encode", "missing_file")


def many(count, usual, faulty=None):
    """`count` pieces of text, with the faulty one in the middle. @N stands for its number, and @T for a word."""
    texts = [faulty if faulty and number == count // 2 else usual for number in range(count)]
    return [
        text.replace("@N", f"{number:04}").replace("@T", TOPICS[number % len(TOPICS)])
        for number, text in enumerate(texts)
    ]


def write(folder, name, texts):
    """One file for each text if the name holds `{}`, and otherwise one for all."""
    for number, text in enumerate(texts if "{}" in name else ["".join(texts)]):
        path = folder / name.format(f"{number:04}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


C_WARNINGS = "".join(f"int {topic}_@N(int error) {{ int unused; return 1; }}\n" for topic in TOPICS)
MAKE_ALL = "CFLAGS = -Wall -Wextra -Werror=format-security\nall: $(patsubst %.c,%{},$(sort $(wildcard *.c)))\n"


def gcc(folder):
    write(folder, "unit{}.c", many(50, C_WARNINGS, C_WARNINGS + "int size(void) { return capacity; }\n"))
    write(folder, "Makefile", MAKE_ALL.format(".o"))
    return "make -k", "undeclared (first use in this function)"


def ld(folder):
    program = C_WARNINGS + "int main(void) { return 0; }\n"
    write(folder, "tool{}.c", many(50, program, C_WARNINGS + "int load(void);\nint main(void) { return load(); }\n"))
    write(folder, "Makefile", MAKE_ALL.format(""))
    return "make -k", "undefined reference to `load'"


def gxx(folder):
    fault = "struct Row {};\nbool before(Row a, Row b) { return a < b; }\n"
    write(folder, "all.cpp", many(700, "bool @T_@N(int a, unsigned b) { return a < b; }\n", fault))
    return "g++ -Wall -fsyntax-only -fdiagnostics-color=always all.cpp", "no match for"


def rustc(folder):
    usual = "pub fn @T_@N() { let error = 1; }\n"
    write(folder, "lib.rs", many(400, usual, "pub fn name() -> usize { let s = String::new(); drop(s); s.len() }\n"))
    return "rustc --crate-type lib --emit metadata lib.rs", "borrow of moved value"


def javac(folder):
    usual = "class C@N { java.util.List @T = new java.util.ArrayList(); }\n"
    write(folder, "All.java", many(260, usual, 'class Bad { int size = "large"; }\n'))
    return "javac -Xlint:all -Xmaxwarns 9999 All.java", "String cannot be converted to int"


def mypy(folder):
    write(folder, "app.py", many(1200, "def @T_@N():\n    error: int = 1\n    other: int = 2\n", "size: int = 'x'\n"))
    return "mypy --cache-dir /dev/null app.py", "Incompatible types in assignment"


def tsc(folder):
    for name, fault in ("a", None), ("b", "export const size: number = 'large';\n"), ("c", None):
        write(folder, name + "/m{}.ts", many(700, "export const @T = 1;\n", fault))
        options = {"composite": True, "lib": ["es5"], "types": [], "emitDeclarationOnly": True}
        write(folder, f"{name}/tsconfig.json", json.dumps({"compilerOptions": options}))
    return "tsc --build --listFiles --listEmittedFiles a b c", "is not assignable to type"


def pytest(folder, fault="def test_total():\n    assert sum([1, 2]) == 4, 'the total is off'\n"):
    write(folder, "test_app.py", many(1100, "def test_@T_@N():\n    pass\n", fault))
    return "pytest -v -rA -p no:cacheprovider", fault and "AssertionError: the total is off"


def unittest(folder):
    for name, fault in ("a", " def test_@N_read(self): {}['port']\n"), ("b", None):
        tests = many(1200, " def test_@N_@T(self): pass\n", fault)
        write(folder, f"test_{name}.py", ["import unittest\nclass Tests(unittest.TestCase):\n", *tests])
    write(folder, "Makefile", "all: a b\na b:\n\tpython -m unittest -v test_$@\n")
    return "make -k", "KeyError: 'port'"


def node_test(folder):
    tests = many(500, "test('@T throws an error @N', () => {});\n", "test('sum', () => { null.length; });\n")
    write(folder, "a.test.js", ["const test = require('node:test');\n", *tests])
    return "node --test --test-reporter tap a.test.js", "Cannot read properties of null"


def mocha(folder):
    usual = "it('@T fails with an error @N', () => {});\n"
    for name, fault in ("a", "it('sums', () => require('assert').strictEqual(1 + 2, 4));\n"), ("b", None):
        write(folder, f"{name}.js", many(1200, usual, fault))
    return "mocha a.js; code=$?; mocha b.js; exit $code", "3 !== 4"


def npm(folder):
    usual = json.dumps({"name": "p@N", "version": "1.0.0", "scripts": {"build": "ls -1 /usr/bin | head -n 60"}})
    faulty = json.dumps({"name": "p@N", "version": "1.0.0", "scripts": {"build": "node -r left-padding -e 1"}})
    write(folder, "p{}/package.json", many(36, usual, faulty))
    write(folder, "package.json", json.dumps({"workspaces": ["p*"]}))
    return "npm run build --workspaces", "Cannot find module 'left-padding'"


def pip(folder):
    setup = "from setuptools import setup, Extension\nsetup(name='{0}', version='1', packages=['{0}']{1})\n"
    for name in "abc":
        write(folder, f"{name}/{name}/error_{{}}.py", many(600 if name == "a" else 300, ""))
        write(folder, f"{name}/setup.py", setup.format(name, ", ext_modules=[Extension('x', ['x.c'])]" * (name == "b")))
    write(folder, "b/x.c", "#include <libpq-absent.h>\n")
    return "pip wheel -v --no-deps ./a ./b ./c", "libpq-absent.h: No such file"


def cargo_test(folder):
    write(folder, "Cargo.toml", '[package]\nname = "app"\nversion = "0.1.0"\n')
    usual = "#[test] fn t@N_@T() {}\n"
    write(folder, "tests/a.rs", many(1100, usual, '#[test] fn t@N() { "80a".parse::<u16>().unwrap(); }\n'))
    write(folder, "tests/b.rs", many(1100, usual))
    write(folder, "src/lib.rs", "")
    return "cargo test --offline --no-fail-fast", "InvalidDigit"


def prove(folder):
    tests = many(2400, "ok(1, '@T @N');\n", "is(lc('Total'), 'totals', 'the label');\n")
    write(folder, "t/app.t", ["use Test::More;\n", *tests, "done_testing;\n"])
    return "prove -v --merge", "expected: 'totals'"


def cmake(folder):
    checks = many(2400, 'message(STATUS "Looking for @T@N.h - not found")\n', "target_link_libraries(app m)\n")
    checks[1200] = "add_library(app INTERFACE)\nset_property(TARGET absent PROPERTY X 1)\n"
    write(folder, "CMakeLists.txt", ["cmake_minimum_required(VERSION 3.10)\nproject(app NONE)\n", *checks])
    return "cmake -B build", "could not find TARGET absent"


def eslint(folder):
    write(folder, "src/m{}.js", many(600, "var @T_error = 1;\nvar other = 2;\n", "total += 1;\n"))
    write(folder, ".eslintrc.json", json.dumps({"root": True, "rules": {"no-unused-vars": 1, "no-undef": 2}}))
    return "eslint src", "'total' is not defined"


def jest(folder):
    usual = "test('@T reports an error @N', () => {});\n"
    for name, count, fault in ("a", 1300, "test('sums', () => expect(1 + 2).toBe(4));\n"), ("b", 1000, None):
        write(folder, f"{name}.test.js", many(count, usual, fault))
    write(folder, "package.json", "{}")
    return "jest --verbose --runInBand", "Received: 3"


def tar(folder):
    write(folder, "a/error_page{}.html", many(1200, ""))
    write(folder, "b/failure{}.png", many(1200, ""))
    return "tar -cvf out.tar a assets b", "assets: Cannot stat"


def passing_pytest(folder):
    return pytest(folder, None)


def passing_make(folder):
    write(folder, "unit{}.c", many(50, C_WARNINGS))
    write(folder, "Makefile", MAKE_ALL.format(".o"))
    return "make", None


TUNED_ON = (gcc, ld, gxx, rustc, javac, mypy, tsc, pytest, unittest, node_test, mocha, npm, pip)
TRIED_AFTERWARDS = (cargo_test, prove, cmake, eslint, jest, tar)
LONG_SUCCESSES = (passing_pytest, passing_make)
