"""`python -m tests.data.frameworks`: each framework is stopped and resumed, and has to see an unbroken run's batches.

They share a process, as importing them takes longer than all else.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator
from transformers import Trainer, TrainingArguments

from supervisor.data import DataLoader
from tests.data.datasets_ import Augmented
from tests.processes import ROOT

BATCHES = 4  # in an epoch
STEPS = 3 * BATCHES
QUIETLY = {"report_to": "none", "disable_tqdm": True, "use_cpu": True}


class Stop(Exception):
    pass


class Model(lightning.LightningModule):
    """It notes every batch, and can stop at one."""

    def __init__(self, seen, stop_at):
        super().__init__()
        self.weight, self.seen, self.stop_at = torch.nn.Parameter(torch.ones(())), seen, stop_at

    def forward(self, index, noise, loaded_by):
        if len(self.seen) == self.stop_at:
            raise Stop
        assert all("worker process" in each for each in loaded_by)
        self.seen.append((index.tolist(), noise.tolist()))
        if "no worker process" in loaded_by:
            torch.rand(())  # as dropout does
        return {"loss": (self.weight * noise).sum()}

    def training_step(self, batch):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Unsized(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(Augmented(0).__getitem__, range(2 * BATCHES))


class InTheProgram(Augmented):
    def __getitem__(self, index):
        return {"index": index, "noise": torch.rand(()), "loaded_by": "no worker process"}


def make_loader(batches=BATCHES, workers=1):
    return DataLoader((Augmented if workers else InTheProgram)(2 * batches), 2, shuffle=True, num_workers=workers)


def with_lightning(model, folder, *, adds_sampler=False, unused_batches=0, steps_to_save=1, is_sized=True):
    trainer = lightning.Trainer(
        max_epochs=STEPS // BATCHES,
        limit_train_batches=BATCHES if unused_batches else None,
        callbacks=[lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_train_steps=steps_to_save)],
        **dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False),
    )
    loader = make_loader(BATCHES + unused_batches)
    if not is_sized:
        loader = DataLoader(Unsized(), batch_size=2, num_workers=1)
    if adds_sampler:  # as it does for several ranks
        sampler = torch.utils.data.DistributedSampler(loader.dataset, num_replicas=1, rank=0)
        loader = lightning.pytorch.utilities.data._update_dataloader(loader, sampler)
    trainer.fit(model, loader, ckpt_path=max(folder.glob("*.ckpt"), key=os.path.getmtime, default=None))


def with_accelerate(model, folder, *, prepares, workers=1):
    accelerator, loader = Accelerator(), make_loader(workers=workers)
    prepared = accelerator.prepare(model)
    loader = accelerator.prepare(loader) if prepares else loader
    accelerator.register_for_checkpointing(loader)
    if folder.exists():
        accelerator.load_state(folder)
    while len(model.seen) < STEPS:
        for batch in loader:
            accelerator.backward(prepared(**batch)["loss"])
            accelerator.save_state(folder)


def with_the_trainer(model, folder, *, workers=1):
    names = {}
    page = (ROOT / "docs/guides/loader.md").read_text()
    exec(re.search(r"```python\n([^`]*class LoaderTrainer[^`]*)```", page)[1], names)
    arguments = TrainingArguments(folder, max_steps=STEPS, save_steps=1, ignore_data_skip=True, **QUIETLY)
    trainer = names["LoaderTrainer"](model=model, args=arguments, loader=make_loader(workers=workers))
    trainer.train(resume_from_checkpoint=names["last_checkpoint"](arguments))


def check_that_the_trainer_skips_with_our_loader():
    """With no recipe. `Model` asserts whose workers have loaded a batch."""

    class Plain(Trainer):
        def get_train_dataloader(self):
            return make_loader()

    seen = []
    for stop_at in (2, None):
        arguments = TrainingArguments("plain", max_steps=BATCHES, save_steps=1, **QUIETLY)
        with suppress(Stop):
            Plain(model=Model(seen, stop_at), args=arguments).train(resume_from_checkpoint=bool(seen))
    assert len(seen) == BATCHES


def check_that_lightning_goes_on_with_other_ranks(before, after):
    """As rank 0 of each, in the middle of the first of two epochs."""
    seen, folder = [], Path(f"from {before} to {after}")
    for ranks, stop_at in ((before, 2), (after, None)):
        sampler = torch.utils.data.DistributedSampler(range(24), num_replicas=ranks, rank=0, shuffle=False)
        saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_train_steps=1)
        trainer = lightning.Trainer(max_epochs=2, callbacks=[saving], logger=False, enable_progress_bar=False)
        with suppress(Stop):
            loader = DataLoader(Augmented(24), batch_size=2, sampler=sampler, num_workers=1)
            trainer.fit(Model(seen, stop_at), loader, ckpt_path=next(folder.glob("*.ckpt"), None))
    expected = [*range(0, 4 * before, before), *range(4 * before, 24, after), *range(0, 24, after)]
    assert [index for indices, _ in seen for index in indices] == expected, seen


def check(name, train, stops, **options):
    def seen_with(*stops):
        seen = []
        for stop_at in (*stops, None):
            torch.manual_seed(len(seen))
            with suppress(Stop):
                train(Model(seen, stop_at), Path(f"{name} {stops}"), **options)
        return seen

    whole, resumed = seen_with(), seen_with(*stops)
    assert len(whole) == STEPS, (name, whole)
    assert resumed == whole, (name, resumed, whole)


def main():
    stops = (BATCHES - 1, BATCHES + 2, 2 * BATCHES)  # Lightning miscounts its epochs after a stop such as the last
    check("lightning", with_lightning, stops)
    check("lightning, with a sampler", with_lightning, stops, adds_sampler=True)
    check("lightning, with a limit", with_lightning, stops, unused_batches=2)
    check("lightning, between epochs", with_lightning, (BATCHES, 2 * BATCHES), steps_to_save=None)
    check("lightning, with no length", with_lightning, (1, BATCHES + 2), is_sized=False)
    check_that_lightning_goes_on_with_other_ranks(2, 4)
    check_that_lightning_goes_on_with_other_ranks(4, 2)
    check("accelerate", with_accelerate, stops, prepares=False)
    check("accelerate, prepared", with_accelerate, stops, prepares=True)
    check("accelerate, with no workers", with_accelerate, stops, prepares=True, workers=0)
    check("trainer", with_the_trainer, stops)
    check("trainer, with no workers", with_the_trainer, stops, workers=0)
    check_that_the_trainer_skips_with_our_loader()
    assert type(Accelerator().prepare(torch.utils.data.DataLoader([1])).base_dataloader) is torch.utils.data.DataLoader


if __name__ == "__main__":
    main()
