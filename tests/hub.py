"""A stand-in for the Hugging Face Hub on this machine, and tiny encoders in its layout."""

import hashlib
import http.server
import json
import re
import urllib.parse

import numpy as np
import safetensors.numpy

SMALL = "facebook/dinov2-with-registers-small"
COMMIT = "0d9846e56b43a21fa46d7f3f5070f0506a5795a9"
SOMETHING = "facebook/vjepa2-vitl-fpc16-256-ssv2@4aa02df83918538fc21cfaf576382fa20e489a80"


def random_state(shapes, layers):
    rng = np.random.default_rng(0)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    state = {name: rng.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    return state | {k: 1 + array for k, array in state.items() if re.search("norm.?.weight", k)}


def write_model(folder, state, config):
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(state, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_tiny_vjepa2(folder, classes=12, width=28):
    """With no classes it has no pooler. A head's 14 channels leave two that are not turned."""
    prefix, square, last = "vjepa2." * bool(classes), (width, width), "pooler.cross_attention_layer"
    layers = {
        f"{prefix}encoder.embeddings.patch_embeddings.proj": (width, 3, 2, 16, 16),
        f"{prefix}encoder.layernorm": (width,),
    }
    own = "norm", [f"attention.{name}" for name in ("query", "key", "value", "proj")]
    blocks = {f"{prefix}encoder.layer.{i}": own for i in range(2)}
    if classes:
        blocks[last] = "layer_norm", [f"cross_attn.{name}_proj" for name in "qkv"]
        blocks["pooler.self_attention_layers.0"] = (
            "layer_norm",
            [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")],
        )
        layers["classifier"] = classes, width
    for block, (norm, projections) in blocks.items():
        layers |= {f"{block}.{norm}{n}": (width,) for n in (1, 2)}
        layers |= {f"{block}.mlp.fc1": (4 * width, width), f"{block}.mlp.fc2": (width, 4 * width)}
        layers |= {f"{block}.{name}": square for name in projections}
    shapes = {f"{prefix}predictor.proj.bias": (width,)}
    shapes |= {"pooler.query_tokens": (1, 1, width)} if classes else {}
    state = random_state(shapes, layers)
    state[f"{prefix}encoder.embeddings.patch_embeddings.proj.weight"] *= 0.1
    config = {
        **{"model_type": "vjepa2", "hidden_size": width, "num_attention_heads": 2, "mlp_ratio": 4},
        **{"num_hidden_layers": 2, "num_pooler_layers": 1, "pred_num_hidden_layers": 0},
        **{"patch_size": 16, "crop_size": 64, "frames_per_clip": 4},
        "architectures": ["VJEPA2ForVideoClassification" if classes else "VJEPA2Model"],
        **({"id2label": {n: f"Doing [thing {n}]" for n in range(classes)}} if classes else {}),
    }
    return write_model(folder, state, config)


def write_tiny_dinov2(folder, registers=4, width=16, depth=2, patch=14, side=5):
    """Its first three channels are a patch's colour, so that a head has something to read."""
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, 1 + side**2, width),
        **({"embeddings.register_tokens": (1, registers, width)} if registers else {}),
    }
    layers = {
        "embeddings.patch_embeddings.projection": (width, 3, patch, patch),
        "layernorm": (width,),
    }
    for prefix in (f"encoder.layer.{i}." for i in range(depth)):
        shapes |= {f"{prefix}layer_scale{n}.lambda1": (width,) for n in (1, 2)}
        layers |= {f"{prefix}norm{n}": (width,) for n in (1, 2)}
        layers |= {f"{prefix}mlp.fc1": (4 * width, width), f"{prefix}mlp.fc2": (width, 4 * width)}
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{prefix}attention.{name}"] = width, width
    state = random_state(shapes, layers)
    patches = state["embeddings.patch_embeddings.projection.weight"]
    patches *= 0.02
    patches[:3] += np.eye(3)[..., None, None] / patch**2
    config = {
        "model_type": "dinov2_with_registers" if registers else "dinov2",
        **({"num_register_tokens": registers} if registers else {}),
        **{"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": 2},
        **{"mlp_ratio": 4, "patch_size": patch, "image_size": side * patch},
    }
    return write_model(folder, state, config)


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves `server.root/ORG/NAME`. With `server.cut`, it sends only half of the weights."""

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)/(resolve|revision|tree)/([^/]+)/?(.*)"
        if not (match := re.fullmatch(pattern, path)):
            return self.answer(404)
        repo, kind, revision, name = match.groups()
        self.server.requests.append(path)
        folder = self.server.root / repo
        files = {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}
        if not files:
            return self.answer(401, code="RepoNotFound")
        if revision not in ("main", COMMIT):
            return self.answer(404, code="RevisionNotFound")
        if kind == "revision":
            siblings = [{"rfilename": each} for each in files]
            about = {"id": repo, "sha": COMMIT, "siblings": siblings}
            return self.answer(200, json.dumps(about).encode())
        if kind == "tree":
            entries = [
                {"type": "file", "path": each, "size": p.stat().st_size, "oid": tag(p.read_bytes())}
                for each, p in files.items()
            ]
            return self.answer(200, json.dumps(entries).encode())
        if name not in files:
            return self.answer(404, code="EntryNotFound")
        return self.answer(200, files[name].read_bytes(), cut=self.server.cut and "model" in name)

    def answer(self, status, body=b"", code="", cut=False):
        self.send_response(status)
        headers = {"ETag": f'"{tag(body)}"', "X-Repo-Commit": COMMIT, "X-Error-Code": code}
        if self.command == "GET" and cut:
            body = body[: len(body) // 2]
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def tag(data):
    return hashlib.sha1(data).hexdigest()
