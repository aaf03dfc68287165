import subprocess

import pytest

from opweld.toolchain import elf, host, line_table

SOURCE = """
extern "C" {
int elsewhere();
static int hidden = 1;
__attribute__((section(".mine"))) char text[] = "abc";
int function() { return hidden++ + elsewhere(); }
}
"""


@pytest.fixture
def compiled(write, tmp_path):
    host.find().run(["-c", write("a.cpp", SOURCE), "-o", tmp_path / "a.o"])
    return tmp_path / "a.o"


def test_sections_and_symbols(compiled):
    image = compiled.read_bytes()
    assert elf.is_elf(image) and not elf.is_elf(SOURCE.encode())
    assert elf.section(image, b".mine") == b"abc\0"
    assert elf.section(image, b".min") is None
    assert {symbol.name: symbol.kind for symbol in elf.symbols(image)} == {b"text": 0x11, b"function": 0x12}
    assert "built without a line table" in line_table.name_lines("<code 1>", compiled)


def test_other_tools_see_a_new_name(compiled):
    image = compiled.read_bytes()
    compiled.write_bytes(elf.renamed(image, {each: b"words" for each in elf.symbols(image) if each.name == b"text"}))
    listed = subprocess.check_output(["nm", "-g", "--defined-only", compiled], text=True)
    assert listed.split()[2::3] == ["function", "words"]


def test_more_sections_than_16_bits_count(write, tmp_path):
    source = write("many.s", "".join(f'.section .s{i},"a"\n.ascii "{i}"\n' for i in range(66000)))
    host.find().run(["-c", source, "-o", tmp_path / "many.o"])
    assert elf.section((tmp_path / "many.o").read_bytes(), b".s65999") == b"65999"
