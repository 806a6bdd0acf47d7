import json

import pytest
from ansible_collections.cpubench.llm.plugins.module_utils.conversations import Conversation, Turn
from ansible_collections.cpubench.llm.plugins.module_utils.errors import Refusal
from ansible_collections.cpubench.llm.plugins.plugin_utils.planning import datasets
from support.lab import SHARED, needs_shared


@pytest.fixture
def read(tmp_path):
    def read(name, content, **columns):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return datasets.read(tmp_path / name, columns).conversations

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Hi, you\r\n\r\nNA\r\n"),
        ("a.jsonl", '\ufeff{"Prompt": "Hi, you"}\n\n{"Prompt": "NA"}'),
        ("a.json", '["Hi, you", "NA"]'),
        ("a.json", '{"version": 1, "data": [{"text": "Hi, you"}, {"text": "NA"}]}'),
        ("a.json", '{"prompts": ["Hi, you", "NA"]}'),
        ("a.csv", 'id,prompt\n1,"Hi, you"\n,\n2,NA\n'),
        ("a.CSV", "Our prompts;\n\nID;PROMPT \n1;Hi, you\n2;NA\n"),
        ("a.tsv", "question\tid\nHi, you\t1\nNA\t2\n"),
        ("a.csv", "prompt\nHi, you\nNA\n"),
    ],
)
def test_files_as_people_save_them(read, name, content):
    assert read(name, content) == [Conversation("", (Turn("Hi, you"),)), Conversation("", (Turn("NA"),))]


@pytest.mark.parametrize(
    ("column", "role", "text", "speakers"),
    [
        ("messages", "role", "content", "system user assistant user"),
        ("conversations", "from", "value", "system human gpt human"),
    ],
)
def test_chats_keep_their_turns(read, column, role, text, speakers):
    messages = [{role: speaker, text: said} for speaker, said in zip(speakers.split(), "SQAR", strict=True)]
    assert read("a.jsonl", json.dumps({column: messages})) == [Conversation("S", (Turn("Q", "A"), Turn("R")))]


def test_nested_questions_share_their_passage(read):
    squad = {"data": [{"paragraphs": [{"context": "P", "qas": [{"question": "1"}, {"question": "2"}]}]}]}
    assert read("a.json", json.dumps(squad)) == [Conversation("P", (Turn("1"),)), Conversation("P", (Turn("2"),))]


def test_named_columns(read):
    assert read("a.csv", "Ask Me,n\nQ,12\n", prompt="ask me", output_tokens="n") == [
        Conversation("", (Turn("Q", output_tokens=12),))
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": \n', "line 3 is not valid JSON"),
        ("a.jsonl", '{"ask": "a"}', "cpubench_dataset_columns: {prompt: ask}"),
        ("a.csv", "a,b\n1,2", "has no column named"),
        ("a.csv", "id,prompt\n1,Hi, you", "line 2 has more cells"),
        ("a.csv", "prompt,output_tokens\nQ,1.024", "'1.024' output tokens"),
        ("a.txt", "\n \n", "holds no prompts"),
        ("a.txt", "é".encode("utf-16"), "Save it as UTF-8"),
        ("a.xlsx", "", "must end in one of"),
    ],
)
def test_bad_files_name_the_cause(read, name, content, message):
    with pytest.raises(Refusal) as refusal:
        read(name, content)
    assert message in str(refusal.value)


@needs_shared
@pytest.mark.parametrize(
    ("name", "conversations", "turns", "prefixes"), [("mt_bench.jsonl", 80, 160, 1), ("xquad.en.json", 1190, 1190, 240)]
)
def test_real_prompts(name, conversations, turns, prefixes):
    found = datasets.read(SHARED / "prompts" / name, {}).conversations
    assert (len(found), sum(len(each.turns) for each in found), len({each.prefix for each in found})) == (
        conversations,
        turns,
        prefixes,
    )
