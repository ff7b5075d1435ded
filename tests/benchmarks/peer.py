"""The peer: MONAI's DynUNet with nnU-Net's recipe (Isensee and colleagues 2021), fitted to a time budget.

It gets our precision, memory layout and allocator. Its batch is nnU-Net's smallest and its patch is capped, because
the sizes planned for a GPU would leave a CPU too few steps.
"""

import time

import monai.transforms as T
import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.networks.nets import DynUNet
from torch.nn import functional as F

from neurobundles.runtime import compute_type, reuse_freed_memory
from tests.benchmarks.scoring import mean_dice
from tests.benchmarks.stock_scan import StockScan
from tests.helpers import in_ras

BATCH, LARGEST_PATCH_VOXELS, VALIDATIONS = 2, {"cpu": 48**3, "cuda": 128**3}, 6


def plan_patch(shapes, device):
    """As nnU-Net does: the median shape, with its longest side shortened until it fits."""
    patch = np.ceil(np.median(shapes, axis=0) / 8).astype(int) * 8
    while patch.prod() > LARGEST_PATCH_VOXELS[torch.device(device).type]:
        patch[patch.argmax()] -= 8
    multiple = 2 ** halvings(patch)
    return (-(-patch // multiple) * multiple).tolist()


def halvings(patch):
    return int(np.log2(min(patch) / 4))


def augmentation(patch):
    """nnU-Net's changes, ranges and chances. Rotation and scaling share one resampling."""
    both = ("image", "label")
    turn, scale = {"rotate_range": [np.pi / 6] * 3}, {"scale_range": [(-0.3, 0.4)] * 3}
    poses = [
        T.RandAffined(both, patch, 1, mode=("bilinear", "nearest"), padding_mode="zeros", **change)
        for change in (scale, turn, turn | scale)
    ]
    return T.Compose(
        [
            T.OneOf([*poses, T.CenterSpatialCropd(both, patch)], weights=(0.16, 0.16, 0.04, 0.64)),
            T.RandGaussianNoised("image", 0.1, std=0.1),
            T.RandGaussianSmoothd("image", (0.5, 1), (0.5, 1), (0.5, 1), prob=0.2),
            T.RandScaleIntensityd("image", 0.25, 0.15, channel_wise=True),
            T.RandScaleIntensityFixedMeand("image", 0.25, prob=0.15, preserve_range=True),
            T.RandSimulateLowResolutiond("image", 0.25, zoom_range=(0.5, 1)),
            T.RandAdjustContrastd("image", 0.1, (0.7, 1.5), invert_image=True, retain_stats=True),
            T.RandAdjustContrastd("image", 0.3, (0.7, 1.5), retain_stats=True),
            *(T.RandFlipd(both, 0.5, axis) for axis in range(3)),
        ]
    ).set_random_state(0)


class Peer:
    def __init__(self, channels, values, patch, device="cpu", precision="auto"):
        self.plan = {"channels": channels, "values": values, "patch": patch}
        self.values, self.patch, self.device = values, patch, torch.device(device)
        self.dtype = compute_type(precision, device)
        depth = halvings(patch)
        torch.manual_seed(0)
        reuse_freed_memory()
        self.network = DynUNet(
            3, channels, len(values), [3] * (depth + 1), [1] + [2] * depth, [2] * depth,
            norm_name=("instance", {"affine": True}), deep_supervision=True, deep_supr_num=max(depth - 2, 1),
        )  # fmt: skip
        for block in list(self.network.modules()):
            for name, norm in block.named_children():
                if isinstance(norm, torch.nn.InstanceNorm3d):
                    # For one sample these are the same sums, and the step takes a quarter less time.
                    setattr(block, name, torch.nn.BatchNorm3d(norm.num_features, track_running_stats=False))
        self.network.to(device, memory_format=torch.channels_last_3d)

    def save(self, path):
        torch.save({"plan": self.plan, "weights": self.network.state_dict()}, path)

    @classmethod
    def load(cls, path, device="cpu", precision="auto"):
        stored = torch.load(path, map_location="cpu", weights_only=True)
        peer = cls(**stored["plan"], device=device, precision=precision)
        peer.network.load_state_dict(stored["weights"])
        return peer

    def scores(self, images):
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            scores = [
                self.network(one.to(self.device, memory_format=torch.channels_last_3d)) for one in images.split(1)
            ]
        return torch.cat(scores).float().contiguous()

    @torch.no_grad()
    def segment(self, paths, output):
        self.network.eval()
        scan = StockScan(paths)
        image = (scan.z_scored * scan.brain)[None].to(self.device)
        scores = sliding_window_inference(image, self.patch, 2, self.scores, overlap=0.5, mode="gaussian")
        return scan.write(scores.max(1).indices, self.values, output)

    def fit(self, images, labels, minutes, validate):
        """Returns (minutes, validation Dice) pairs. Validation is off the clock."""
        optimizer = torch.optim.SGD(self.network.parameters(), 0.01, 0.99, weight_decay=3e-5, nesterov=True, fused=True)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        loss_of = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
        curve, spent = [], 0.0
        batches = self.batches(images, labels)
        while spent < minutes:
            began = time.monotonic()
            optimizer.param_groups[0]["lr"] = 0.01 * (1 - spent / minutes) ** 0.9
            self.network.train()
            image, label = next(batches)
            heads = self.scores(image).unbind(1)
            loss = sum(loss_of(head, label.to(self.device)) / 2**level for level, head in enumerate(heads))
            optimizer.zero_grad()
            scaler.scale(loss / (2 - 2 ** (1 - len(heads)))).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 12).item()
            scaler.step(optimizer)
            scaler.update()
            spent += (time.monotonic() - began) / 60
            if validate and spent >= minutes * (len(curve) + 1) / VALIDATIONS:
                curve.append((spent, validate()))
                print(f"peer: {spent:.1f} minutes, validation Dice {curve[-1][1]:.4f}", flush=True)
        return curve

    def batches(self, images, labels):
        """One patch of each batch is centred on a class; the other lies anywhere."""
        rng, augment, patch = np.random.default_rng(0), augmentation(self.patch), np.array(self.patch)
        reach = (patch * 1.5).astype(int) // 2 * 2  # what a turned or scaled patch reads
        places = [
            [np.argwhere(label[0].numpy() == number) for number in label.unique()[1:].tolist()] for label in labels
        ]
        while True:
            samples = []
            for index, case in enumerate(rng.integers(len(images), size=BATCH)):
                shape = np.array(labels[case].shape[1:])
                spare = np.maximum(shape, patch) - patch
                centre = shape // 2 - spare // 2 + rng.integers(spare + 1)
                if index == BATCH - 1:
                    voxels = places[case][rng.integers(len(places[case]))]
                    centre = np.clip(rng.choice(voxels), shape // 2 - spare // 2, shape // 2 - spare // 2 + spare)
                margins = np.stack([centre + reach // 2 - shape, reach // 2 - centre], 1).flatten()[::-1].tolist()
                samples.append(augment({"image": F.pad(images[case], margins), "label": F.pad(labels[case], margins)}))
            yield (
                torch.stack([MetaTensor(sample[key]).as_tensor() for sample in samples]) for key in ("image", "label")
            )


def train_peer(train, val, channels, minutes, folder, device, precision):
    """Writes `model.pt` into `folder`, and returns the validation curve."""
    images, truths = [], []
    for case in train:
        scan = StockScan(case.files_for(channels))
        low, high = scan.crop.compute_bounding_box(in_ras(case.files_for(channels)[0])[None])
        images.append(scan.z_scored * scan.brain)
        truths.append(in_ras(case.labels["label"])[tuple(map(slice, low, high))])
    values = np.unique(np.concatenate([np.unique(truth) for truth in truths]))
    labels = [torch.from_numpy(np.searchsorted(values, truth)).float()[None] for truth in truths]
    patch = plan_patch([truth.shape for truth in truths], device)
    peer = Peer(len(channels), values.astype(int).tolist(), patch, device, precision)

    def validate():
        mask = folder / "validation.nii"
        return np.mean([mean_dice(peer.segment(c.files_for(channels), mask), c.labels["label"]) for c in val]).item()

    curve = peer.fit(images, labels, minutes, validate if val else None)
    peer.save(folder / "model.pt")
    return curve
