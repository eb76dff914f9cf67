"""The simulated company's projects. Each takes in work from several teams."""

from gpuledger.pipelines.demo.world import Run

_WORK = {
    "atlas": ("pretrain-7b", "long-context", "distil-1b", "video-encoder"),
    "assistant": ("sft-chat", "reward-model", "asr-conformer", "tts-vocoder"),
    "catalogue": ("reranker", "embeddings", "query-rewrite", "vit-large", "ocr-finetune"),
}

SETTINGS = """[dimensions.project]
keys = ["project"]

[[finance.budgets]]
dimension = "project"
value = "atlas"
monthly = 15000

[energy]
co2_kg_per_kwh = 0.35"""


def project_of(run: Run) -> str:
    """Empty where its owner gave none."""
    return next((project for project, work in _WORK.items() if run.name.startswith(work)), "")
