"""trainhost families, and the manual's table that is made from it."""

import re

from families import GGUF_ARCHITECTURES, REAL_WEIGHTS, installed_families, page
from harness import ROOT


def test_the_table_of_families_in_the_docs_is_current():
    assert (ROOT / "docs" / "reference" / "families.md").read_text() == page()


def test_the_gguf_column_is_that_of_the_plugins_table():
    source = (ROOT / "plugins" / "formats" / "gguf" / "architectures.c").read_text()
    rows = re.findall(r'{"(\w+)", "([^"]+)",', source.partition("architectures[]")[2])
    table = {family: name for name, families in rows for family in families.split("|")}
    assert table == GGUF_ARCHITECTURES
    assert table.keys() <= {family["model_type"] for family in installed_families()}


def test_a_family_lists_its_objectives_and_the_classes_for_each():
    families = {family["model_type"]: family for family in installed_families()}
    assert REAL_WEIGHTS.keys() <= families.keys()
    bert, llama = families["bert"], families["llama"]
    assert (bert["decoder"], llama["decoder"]) == (False, True)
    assert bert["exports"]["masked_lm"] == ["BertForPreTraining", "BertForMaskedLM"]
    assert llama["exports"]["causal_lm"] == ["LlamaForCausalLM"]
    assert "qa" in bert["objectives"] and "qa" not in llama["objectives"]
