"""The plain scripts that the encoders are compared with: float32, a DataLoader, and one `.npy` at the end."""

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from torch.utils.data import DataLoader

from embedstore._arrays.threads import cpu_count


class Mapped:
    def __init__(self, function, *columns):
        self.function, self.rows = function, list(zip(*columns, strict=True))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        return self.function(*self.rows[row])


class BertScript:
    def __init__(self, model, device):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.model, self.device = transformers.AutoModel.from_pretrained(model).to(device), device

    @torch.inference_mode()
    def __call__(self, captions, file, mean=False, padding="max_length", batch_size=32):
        def collate(batch):
            return self.tokenizer(batch, padding=padding, max_length=200, truncation=True, return_tensors="pt")

        results = []
        for batch in DataLoader(list(captions), batch_size, collate_fn=collate):
            batch = batch.to(self.device)
            states, mask = self.model(**batch).last_hidden_state, batch["attention_mask"][..., None]
            results.append(((states * mask).sum(1) / mask.sum(1) if mean else states.flatten(0, 1)).cpu().numpy())
        np.save(file, np.concatenate(results))


class TimmScript:
    def __init__(self, model, device):
        self.model = timm.create_model(model, pretrained=True, num_classes=0).eval().to(device)
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))
        self.device = device

    @torch.inference_mode()
    def __call__(self, photos, file, batch_size=32):
        data = Mapped(lambda photo: self.transform(Image.open(photo).convert("RGB")), photos)
        loader = DataLoader(data, batch_size, num_workers=cpu_count(), pin_memory=self.device == "cuda")
        np.save(file, np.concatenate([self.model(batch.to(self.device)).cpu().numpy() for batch in loader]))


def combined_vit_script(plain, photos, captions, file, components=None):
    device = plain.separator.device
    results = []
    for batch in DataLoader(Mapped(plain.prepare, photos, captions), 4, num_workers=min(4, cpu_count())):
        states, _ = plain(*(tensor.to(device) for tensor in batch))
        results.append((states if components is None else states @ components).cpu().numpy())
    np.save(file, np.concatenate(results))
