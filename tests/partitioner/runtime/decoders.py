"""Tiny decoders in the two exporters' layouts, and plain ONNX Runtime's tokens from them."""

import json

import numpy as np
import onnx
import onnxruntime

from tests.support import noise, parse_onnx

VOCABULARY, HEADS, HEAD, LAYERS = 40, 2, 16, 2
WIDTH = HEADS * HEAD
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
WORDS = ["<end>", "<user>", "<bot>", "é", *(f"w{index}" for index in range(4, VOCABULARY))]
TEMPLATE = "{% for m in messages %}<user> {{ m.content }} {% endfor %}{{ bos_token }}"


def _attention(layer, fused):
    n = layer
    if fused:
        return f"""
        a{n}, nk{n}, nv{n} = com.microsoft.GroupQueryAttention<num_heads={HEADS},
            kv_num_heads={HEADS}, do_rotary=1>(q{n}, k{n}, v{n}, pk{n}, pv{n}, last, total, co, si)
        """
    heads = "".join(
        f"{x}r{n} = Reshape({x}{n}, split) {x}t{n} = Transpose<perm=[0,2,1,3]>({x}r{n}) "
        for x in "qkv"
    )
    return f"""{heads}
        nk{n} = Concat<axis=2>(pk{n}, kt{n})  nv{n} = Concat<axis=2>(pv{n}, vt{n})
        kk{n} = Transpose<perm=[0,1,3,2]>(nk{n})  s{n} = MatMul(qt{n}, kk{n})
        m{n} = Add(s{n}, bias)  p{n} = Softmax(m{n})  c{n} = MatMul(p{n}, nv{n})
        ct{n} = Transpose<perm=[0,2,1,3]>(c{n})  a{n} = Reshape(ct{n}, join)
        """


def decoder(fused, last_logits_only=False):
    """`fused` is as onnxruntime-genai's builder writes one; otherwise it is as Optimum does."""
    head = "head" if fused else HEAD
    states = [f"{kind}{n}" for n in range(LAYERS) for kind in "kv"]
    pasts = "".join(f", float[batch,{HEADS},past_length,{head}] p{each}" for each in states)
    presents = "".join(f", float[batch,{HEADS},total,{head}] n{each}" for each in states)
    body = "e = Gather(table, input_ids)  sized = Shape(attention_mask)  end = Gather(sized, one)"
    if fused:
        body += """
        count = ReduceSum<keepdims=0>(attention_mask, axis)  less = Sub(count, axis)
        last = Cast<to=6>(less)  total = Cast<to=6>(end)  h0 = Identity(e)"""
    else:
        body += """
        place = Gather(places, position_ids)  h0 = Add(e, place)
        cached = Shape(pk0)  begin = Gather(cached, two)  rows = Range(begin, end, one)
        columns = Range(zero, end, one)  row = Unsqueeze(rows, axis)  later = Greater(columns, row)
        bias = Where(later, never, nothing)"""
    weights = {"table": noise(VOCABULARY, WIDTH), "out": noise(WIDTH, VOCABULARY, seed=1)}
    for n in range(LAYERS):
        body += "".join(f" {x}{n} = MatMul(h{n}, w{x}{n})" for x in "qkv") + _attention(n, fused)
        body += f"o{n} = MatMul(a{n}, wo{n})  r{n} = Add(h{n}, o{n})  h{n + 1} = Tanh(r{n})"
        weights |= {
            f"w{x}{n}": noise(WIDTH, WIDTH, seed=10 * n + at + 2) / 2 for at, x in enumerate("qkvo")
        }
    final = f"h{LAYERS}"
    if last_logits_only:
        body, final = f"{body} tail = Gather<axis=1>({final}, minus)", "tail"
        weights["minus"] = [-1]
    angles = np.outer(np.arange(256), 0.7 ** np.arange(HEAD // 2)).astype(np.float32)
    if fused:
        weights |= {"co": np.cos(angles), "si": np.sin(angles)}
    else:
        weights |= {"places": noise(256, WIDTH, seed=99), "zero": 0, "two": 2}
        weights |= {"split": [0, 0, HEADS, HEAD], "join": [0, 0, WIDTH]}
        weights |= {"never": np.float32(-1e30), "nothing": np.float32(0)}
    positions = "" if fused else ", int64[batch,new] position_ids"
    model = parse_onnx(
        f"""tiny (int64[batch,new] input_ids, int64[batch,total] attention_mask{positions}{pasts})
        => (float[batch,rows,{VOCABULARY}] logits{presents})
        {{ {body} logits = MatMul({final}, out) }}
        """,
        one=1,
        axis=[1],
        **weights,
    )
    names = {
        f"p{each}": f"past_key_values.{name}" for each, name in zip(states, CACHES, strict=True)
    }
    names |= {f"n{each}": f"present.{name}" for each, name in zip(states, CACHES, strict=True)}
    for value in [*model.graph.input, *model.graph.output]:
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model


def feeds(model, tokens, position):
    end = position + len(tokens)
    given = {
        "input_ids": [tokens],
        "attention_mask": [[1] * end],
        "position_ids": [list(range(position, end))],
    }
    names = {value.name for value in model.graph.input}
    return {name: np.array(rows, np.int64) for name, rows in given.items() if name in names}


def greedy(model, prompt, count):
    """With the whole prompt at once, and a cache that grows by copying."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    cache = [np.zeros((1, HEADS, 0, HEAD), np.float32)] * len(CACHES)
    tokens, waiting = [], list(prompt)
    for _ in range(count):
        past = {f"past_key_values.{name}": held for name, held in zip(CACHES, cache, strict=True)}
        logits, *cache = session.run(None, feeds(model, waiting, cache[0].shape[2]) | past)
        tokens += (waiting := [int(logits[0, -1].argmax())])
    return tokens


def write_folder(folder, fused=True, stop=None):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(
        decoder(fused),
        folder / "model.onnx",
        save_as_external_data=True,
        location="model.onnx.data",
    )
    stops = {} if stop is None else {"eos_token_id": stop}
    if fused:
        config = {"model": {"context_length": 200, "decoder": {"filename": "model.onnx"}, **stops}}
        (folder / "genai_config.json").write_text(json.dumps(config))
    else:
        (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 200, **stops}))
    special = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "truncation": {
            "direction": "Right",
            "max_length": 3,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "added_tokens": [
            {"id": at, "content": word, "special": True, **special}
            for at, word in enumerate(WORDS[:3])
        ],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {
            "type": "WordLevel",
            "vocab": {word: at for at, word in enumerate(WORDS)},
            "unk_token": "w4",
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"chat_template": TEMPLATE, "bos_token": {"content": "<bot>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
