"""How trainers word their progress and their failures. All patterns ignore case."""

from __future__ import annotations

from typing import NamedTuple

# A counter with a lower rank is trusted over one with a higher.
STATED, GENERIC, TRAINING_BAR, EPOCH, PLAIN_BAR, LOG_CALLS = range(6)


class Pattern(NamedTuple):
    kind: str
    regex: str
    words: str = ""
    """The regex is tried only on lines that hold one of these. With none, on every line."""
    rank: int = STATED


_COUNT = r"(?:\d{1,3}(?:,\d{3}){1,3}|\d{1,12})(?![\w%]|\.\d)"
_IS = r"""['"]?\s*[:=#]?\s*[\[('"]?\s*"""
_ALONE = r"(?<![\w/.-])(?:train(?:ing|er)?[/_])?"
_OF_TOTAL = rf"(?:\]?\s*(?:/|of)\s*\[?(?P<total>{_COUNT}))?"
_MODEL = r"(?:checkpoints?|ckpt|model|weights|snapshot|adapter|states?|state[ _]dict)"
# What is saved, with its adjectives: any for a checkpoint, and only these for the vaguer nouns.
_SAVED = (
    r"(?:(?:(?!(?:to|for|of|from|in|into|at|on|by|with|and) )[\w-]+ ){0,4}checkpoint"
    r"|(?:(?:the|a|an|new|best|final|last|latest|current|full|trained|training|intermediate|ema"
    rf"|lora|distributed|epoch|periodic|regular|pipeline|merged|fine-?tuned) ){{0,4}}{_MODEL}s?)\b"
    r"(?![ _](?:card|conf|every|is|dis|graph|summ|pred|output|result|plot|hist|vis|metric|trace"
    r"|arch|info)[a-z]*\b(?!/))"
)
_EXTENSION = r"\.(?:pt|pth|ckpt|safetensors|h5|keras|pdparams)\b"
_MODEL_FILE = rf"(?:model|ckpt|checkpoint|epoch|best|last)[\w.=-]{{0,60}}{_EXTENSION}"
# What launchers put before each line: `[rank0]:`, `3:`, `node1:` or `(Worker pid=7)`.
_LINE_START = r"^(?:\[[\w:, -]{1,40}\]:? ?|[\w.-]{1,40}: |\([^()]{0,60}pid=[^()]{0,60}\) ){0,3}\s*"

# Only the first of these that matches counts, for each kind. Generic ones need a metric too.
_PROGRESS = (
    # Megatron-LM and its forks
    Pattern(
        "step",
        r"\biteration\s+(?P<step>\d+)/\s*(?P<total>\d+) \|"
        r"(?:.{0,200}?time per iteration \((?:ms\): (?P<step_ms>[\d.]+)|s\): (?P<step_s>[\d.]+)))?",
        "iteration",
    ),
    # fairseq
    Pattern("step", r"""train_inner.*\bnum_updates"?[:=] ?"?(?P<step>[\d.e+]+)""", "train_inner"),
    # DeepSpeed
    Pattern("step", r"\[Rank 0\] step=(?P<step>\d+), skipped=", "skipped="),
    # torchtune, whose bar is labelled with the epoch and the step
    Pattern("step", r"(?<![\w|])\d+\|(?P<step>\d+)\|Loss: ", "|loss"),
    # MMEngine and MMCV, when they count iterations
    Pattern("step", r"\bIter(?:\(train\))? +\[ *(?P<step>\d+)/(?P<total>\d+)\]", "iter"),
    # Composer
    Pattern("step", r"^\[batch=(?P<step>\d+)/(?P<total>\d+)\]", "[batch="),
    # NeMo
    Pattern(
        "step",
        r"\bglobal_step[=:] ?(?P<step>\d+)(?:\.0+)?(?=[, ].*\b(?:consumed_samples|reduced_train))",
        "global_step",
    ),
    # ms-swift
    Pattern("step", r"'global_step/max_steps': '(?P<step>\d+)/(?P<total>\d+)'", "max_steps"),
    # OLMo
    Pattern("step", r"\[step=(?P<step>\d+)/(?P<total>\d+)", "[step="),
    # torchtitan, Detectron2, nanoGPT, LitGPT, verl, MaxText and most hand-written loops. Where a
    # line has two counts, checkpoints are named after the one that comes first here.
    *(
        Pattern(
            "step",
            rf"{_ALONE}{counter}s?{_IS}(?P<step>{_COUNT})(?! m?s\b){_OF_TOTAL}"
            r"(?:.{0,80}?\btrain_time:(?P<elapsed_ms>\d+)ms)?",
            word,
            GENERIC,
        )
        for counter, word in (
            ("global[ _]?step", "global"),
            ("step", "step"),
            ("iter(?:ation)?", "iter"),
            ("update", "update"),
        )
    ),
    # Lightning's Rich bar, which counts from 0 and names the last epoch
    Pattern("epoch", r"\bEpoch (?P<epoch>\d+)/(?P<last_epoch>\d+) +[━╸╺]", "epoch"),
    # ESPnet
    Pattern("epoch", r"\b(?P<epoch>\d+)(?:/(?P<total>\d+))?epoch(?: started|:train:)", "epoch"),
    # timm
    Pattern("epoch", r"\bTrain: (?P<epoch>\d+) \[ *\d+/\d+", "train:"),
    # Ultralytics and YOLOv5
    Pattern("epoch", r"^(?P<epoch>\d+)/(?P<total>\d+) +[\d.]+G +(?:[\d.]+|nan) ", "%"),
    # Lightning, Keras, MMDetection, torchvision, DeiT and most hand-written loops
    Pattern(
        "epoch",
        # Hugging Face's Trainer ends its lines with a fraction of epochs, which may be whole.
        rf"{_ALONE}epoch(?!': '?\d+'?[}}])(?:\(train\))?{_IS}(?P<epoch>{_COUNT}){_OF_TOTAL}",
        "epoch",
        GENERIC,
    ),
    # tqdm
    Pattern(
        "bar",
        r"(?:\d%\|[^|]*\| *|(?<=\|) *)(?P<step>[\d.]+[kM]?)/(?P<total>[\d.]+[kM]?) "
        r"\[(?P<elapsed>[\d:]+)<[^,\]]*, *[\d.?]+(?:s/)?(?P<unit> ?[a-z]*)",
        "<",
    ),
    # tqdm-loggable
    Pattern(
        "bar",
        r"Progress on: ?[^/]{0,40}?(?P<step>[\d.]+[kM]?)it/(?P<total>[\d.]+[kM]?)it "
        r".{0,80}?elapsed:(?P<elapsed>[\d:]+)",
        "progress",
    ),
    # Rich
    Pattern("bar", r"[━╸╺] +(?P<step>\d+)/(?P<total>\d+) +(?P<elapsed>\d+:[\d:]+)", ":"),
    # Ultralytics
    Pattern(
        "bar",
        r"\d% [━╸─]+ (?P<step>\d+)/(?P<total>\d+) +(?:\S+/\S+ )?(?P<elapsed>\d[\d:.]*)",
        "━ ─",
    ),
    # Keras, at the end of an epoch
    Pattern(
        "bar",
        r"^(?P<step>\d+)/(?P<total>\d+) (?:\[=+\] - |━+ |- )(?P<lap_s>\d+)s "
        r"(?:.{0,30}/step - |- loss: )",
        "/step loss:",
    ),
    # Hugging Face's Trainer prints a loss of 0 in place of NaN.
    Pattern("loss", r"""'loss': '?0(?:\.0)?'?, 'grad_norm': '?(?P<loss>nan)""", "nan"),
    Pattern(
        "loss",
        r"(?<!val[ _/])(?<!valid[ _/])(?<!validation[ _/])(?<!test[ _/])(?<![a-z])loss"
        r"""['"]?\s*[:=]?\s*['"]?(?:tensor\()?(?P<loss>nan\b|-?\d+\.?\d*)""",
        "loss",
    ),
    # Ultralytics and BasicSR, which do not call it a loss
    Pattern("loss", r"^\d+/\d+ +[\d.]+G +(?P<loss>nan|[\d.]+) ", "%"),
    Pattern("loss", r"[\]>] l_\w+: (?P<loss>nan|\d+\.\d+)", "l_"),
    Pattern("loss", r"number of (?P<loss>nan) iterations: +[1-9]", "nan"),
)

_CHECKPOINTS = (
    Pattern(
        "failed_save",
        rf"\b(?:did not|failed to|could not|unable to|cannot|error(?: while| in| when)?) "
        rf"sav(?:e|ing) {_SAVED}|\b{_MODEL} (?:sav(?:e|ing) failed|failed to save)"
        r"|PytorchStreamWriter failed",
        "sav pytorchstream",
    ),
    Pattern(
        "save_frame",
        r'File ".*", line \d+, in _?save(?:_(?:checkpoint|model|pretrained|state|file)\w*)?$',
        "save",
    ),
    Pattern(
        "saved",
        rf"\b(?:saved|finished (?:saving|staging)|done saving|wrote) {_SAVED}"
        rf"|\b{_MODEL}(?: of size [\d.]+ \w+| (?:at|for) \w+ \d+| [\w./=-]*\d[\w./=-]*)?"
        r"(?: (?:is|was|has been|successfully))* (?:saved|written to)\b(?! (?:with|by) )"
        r"|\[Torch\] Saved |\bSaved new best\b|\bCurrent checkpoints:|\bOptimizer stripped from "
        r"|\bbest checkpoint with .{0,80} is saved|\bFinished asynchronous save\b"
        r"|\bcheckpoint save\b.{0,300}? (?:completed|finalized successfully)"
        rf"|\bsaved (?:to|at|in|as):? \S+{_EXTENSION}"
        rf"|\bsaved:? \S*{_MODEL_FILE}|{_MODEL_FILE} saved\b",
        "sav wrote written staging checkpoints: stripped",
        GENERIC,
    ),
    # ESPnet prints one of these after each epoch's save.
    Pattern(
        "saved",
        r"INFO: (?:The best model has been updated: |There are no improvements in this epoch)",
        "updated improvements",
    ),
    Pattern(
        "save",
        rf"\b(?:saving|writing) {_SAVED}|(?<!to )\bsave {_SAVED}(?: (?:to|at|in)\b|: \S*/)"
        r"|\b(?:started|starting|scheduled) (?:\w+ ){0,2}checkpoint save\b"
        rf"|\bsaving (?:to|at):? \S+{_EXTENSION}|\bsaving:? \S*{_MODEL_FILE}",
        "sav writing",
        GENERIC,
    ),
    # Lightning reloads its best checkpoint to test it, which may be the only sign of a save.
    Pattern("reload", r"Loaded model weights from (?:the )?checkpoint at ", "loaded"),
    Pattern(
        "afresh",
        r"\b(?:training|start\w*) from scratch|will start from random|no existing checkpoint found"
        r"|\bStarting a new training run|\bStarting training from iteration [01]$"
        r"|\bTraining starts at step 1\b",
        "scratch random existing start",
    ),
    Pattern("resume", r"\bTraining starts at step (?P<next_step>\d+)", "starts"),
    Pattern("resume", r"\bStarting training from iteration (?P<next_step>\d+)", "starting"),
    Pattern("resume", r"\bContinuing training from global step (?P<step>\d+)", "continuing"),
    Pattern("resume", r"\bSetting global step to (?P<step>\d+)", "setting"),
    Pattern(
        "resume",
        r"(?:\bresum(?:ing|ed)(?! (?:download|upload|run \S+ from))(?: \w+){0,2}"
        r"(?: from| at| epoch| step| iter(?:ation)?(?! number)| using|:)\b"
        r"|\bResuming training \S+ from epoch|\bResume (?:training |model )?(?:from|checkpoint) )"
        r"(?![\w :=]{0,30}\b(?:none|false|scratch)\b|.{0,60}\bnot be )"
        r"|\bRestored all states from the checkpoint"
        r"|successfully loaded checkpoint from .* at iteration|Loaded checkpoint .* updates\)",
        "resum restored loaded",
        GENERIC,
    ),
    # This may be base weights. It is a resume only if the steps go on from there.
    Pattern(
        "load",
        rf"\b(?:load(?:ed|ing)?|restor(?:ed|ing)) (?:\S+ ){{0,2}}{_MODEL}\b(?! shards)"
        r"|\[Checkpointer\] Loading from",
        "load restor",
    ),
)

_SETUP = (
    Pattern(
        "start",
        r"\*\*\* Running training \*\*\*|\bStart(?:ing)? training\b(?! (?:for |of )?epoch)"
        r"|\bTraining starts at\b|\[before the start of training step\]|\bworkflow: \[\('train'"
        r"|\bStart running, host|^GPU available: |\bStart iterating over samples",
        "training workflow running available",
    ),
    Pattern(
        "setting",
        r"\b(?:Total (?:optimization |training )?steps)(?: =|:)? (?P<total_steps>[\d,]+)",
        "total",
    ),
    Pattern("setting", r"\bTotal epochs: \d+; iters: (?P<total_steps>\d+)", "iters"),
    Pattern("setting", r"\bNum Epochs = (?P<epochs>[\d,]+)", "epochs"),
    Pattern(
        "setting",
        r"\b(?:max:|Scheduled epochs:|training for) (?P<epochs>\d+)(?: ep|$|\.)",
        "epochs",
    ),
    Pattern(
        "setting", r"checkpoint(?:_config)? ?= ?dict\([^)]*\binterval=(?P<period>\d+)", "dict("
    ),
    Pattern(
        "setting", r"\btokens per (?:iteration|step)\D{0,10}(?P<tokens_per_step>[\d,]+)", "tokens"
    ),
    Pattern("setting", r'train_inner.*\bwpb"?[:=] ?"?(?P<tokens_per_step>[\d.]+)', "wpb"),
    Pattern(
        "setting",
        r"global batch size (?P<global_batch_size>\d+), .*sequence length (?P<seq_length>\d+)",
        "sequence",
    ),
    Pattern("setting", r"^save \.{5,} (?P<save_folder>None)$", "none"),
    Pattern(
        "program",
        r"\b(?:python[\d.]*|torchrun|deepspeed|accelerate launch)\s(?:.{0,400}?[\s/])??"
        r"(?P<program>[\w-]{1,60}\.py)(?=\s|$)",
        ".py",
    ),
)

_ENDINGS = (
    Pattern(
        "host_oom",
        # Slurm and the kernel
        r"Detected \d+ oom[-_]kill event|task \d+: Out Of Memory|\bOOMKilled|Memory cgroup out of"
        r" memory|Out of memory: Kill(?:ed)? process|Exceeded (?:job|step) memory limit"
        r"|exceeded (?:virtual )?memory limit \(\d+ > \d+\)"
        # Ray
        r"|ray\.exceptions\.OutOfMemoryError|RayOutOfMemoryError|node running low on memory"
        r"|killed due to memory pressure"
        # PyTorch's, NumPy's, Arrow's, Python's and C++'s allocators
        r"|DefaultCPUAllocator: (?:can't allocate|not enough) memory|_ArrayMemoryError"
        rf"|ArrowMemoryError|{_LINE_START}MemoryError(?::(?! std)|$)"
        r"|\[Errno 12\] Cannot allocate memory"
        r"|std::bad_alloc(?!.*(?:cuda|rmm|out_of_memory))|by allocator (?:mkl)?cpu",
        "oom memory alloc",
    ),
    Pattern(
        "gpu_oom",
        # PyTorch, Triton, CuPy, Numba, RAPIDS and Paddle
        r"\b(?:CUDA|HIP)\]?(?: driver| runtime)?(?: error)?(?: \(2\) )?:? "
        r"out of memory(?!. in )"
        r"|(?<!except )\b(?:torch|cupy)\.[\w.]*OutOfMemoryError|CUDA_ERROR_OUT_OF_MEMORY"
        r"|cudaErrorMemoryAllocation|hipErrorOutOfMemory|std::bad_alloc: out_of_memory"
        r"|Out of memory error on GPU"
        # JAX and TensorFlow
        r"|RESOURCE_EXHAUSTED:.{0,200}?(?:Out of memory"
        r"|(?:Failed|Attempting) to (?:allocate|reserve))"
        r"|ResourceExhaustedError.*(?:OOM when allocating|failed to allocate memory)"
        r"|^\W*OOM when allocating tensor"
        # NCCL, cuDNN, cuBLAS, cuFFT and cuSPARSE
        r"|Failed to CUDA (?:c|m)alloc|(?:Cuda|HIP) failure (?:2 )?'out of memory'"
        r"|\bCU(?:BLAS|DNN|SPARSE|SOLVER)_STATUS_ALLOC_FAILED|CUFFT_ALLOC_FAILED"
        r"|CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"
        # vLLM
        r"|No available memory for the cache blocks|Free memory on device .* is less than desired",
        "oom memory alloc exhausted",
    ),
    Pattern("preempted", r"CANCELLED AT \S+ DUE TO PREEMPTION", "cancelled"),
    Pattern("node_failure", r"CANCELLED AT \S+ DUE TO NODE FAILURE", "cancelled"),
    Pattern("timeout", r"CANCELLED AT \S+ DUE TO TIME LIMIT", "cancelled"),
    Pattern(
        "cancelled",
        r"\*\*\* JOB .* CANCELLED AT |^Terminated$"
        r"|SignalException: Process \d+ got signal: (?:1|15)$",
        "cancelled terminated signal",
    ),
    Pattern(
        "interrupted",
        rf"{_LINE_START}KeyboardInterrupt\b|(?<!warn\(.)Detected KeyboardInterrupt"
        r"|\b(?:Caught|Received|Got) (?:a )?Keyboard ?Interrupt"
        r"|\b(?:interrupted|stopped) by (?:the )?user"
        r"|SignalException: Process \d+ got signal: 2$",
        "interrupt user signal",
    ),
    Pattern(
        "recovery",
        r"\b(?:retrying|reducing|halving|skipping)\b.*\bbatch|trying batch size"
        r"|attempting to recover|\bfalling back to\b",
        "batch recover falling",
    ),
    # Python prints these tracebacks and carries on.
    Pattern(
        "harmless",
        r"Exception ignored (?:in|on)|Exception in thread|--- Logging error ---|Error in atexit",
        "exception error",
    ),
    Pattern(
        "crash",
        r"Traceback \(most recent call last\)|^Killed$"
        r"|\bline \d+: +\d+ (?:Killed|Aborted|Bus error)"
        r"|Segmentation fault|srun: error: .*: (?:Exited with exit code|Killed|Out Of Memory)"
        r"|terminate called after throwing|Watchdog caught collective operation timeout"
        r"|\bLoss is (?:nan|inf), stopping training",
        "traceback killed aborted fault error terminate watchdog stopping",
    ),
    Pattern("error", rf"{_LINE_START}(?-i:[\w.]+(?:Error|Exception))(?::|$)", "error exception"),
    Pattern(
        "finished",
        r"(?<!once )(?<!when )\bTraining (?:is |has |was )?(?:completed?|finished|done)\b"
        r"|\bEnd of training\. Time|(?<!\w )\bTraining time (?:\d+ days?, )?\d+:\d\d:\d\d$"
        r"|\b(?:done|finished) training(?! epoch)"
        r"|'train_runtime': |`Trainer\.fit` stopped|\bProcess \d+ exits successfully"
        r"|\b\d+ epochs completed in",
        "training train_runtime stopped exits completed",
    ),
)

PATTERNS = (*_PROGRESS, *_CHECKPOINTS, *_SETUP, *_ENDINGS)

METRIC = r"loss|\b(?:lr|ppl|acc|accuracy|reward|nll|tok/s|mfu)\b|grad_norm|\d%|\] ?\[ *\d+/ *\d+\]"
NOT_TRAINING = (
    r"\b(?:val|valid|validat(?:e|ion|ing)|eval|evaluat(?:e|ion|ing)|test|testing|best|sanity)\b"
)
SUMMARY_LOSS = r"\b(?:train|final|average|avg|mean)[ _]loss"
EPOCH_HEADING = r"\b(?:going into|starting|beginning) $"
# What, just before the words for a save or a resume, shows that none took place: a denial, a plan,
# an older checkpoint, another kind of file, or a line of source code or of help.
NOT_AN_EVENT = (
    r"\b(?:no|not|nothing|never|cannot|can't|without|skip(?:ping|ped)?|failed|unable|will|would|if"
    r"|load(?:ing|ed)?|remov(?:ing|ed)|delet(?:ing|ed)|number of|dataset|embeddings?|features"
    r"|cache|predictions|results)(?: [a-z-]+){0,3} $"
    r"|` to $|^# |^--[a-z]|\b(?:print|info)\(f?['\"]"
)
TRAINING_LABEL = (
    r"train(?:ing)?\b(?! (?:split|set|data))|tun(?:e|ing)\b|\bsteps?\b|\biter\w*|\bepochs?\b|loss"
)
STEP_UNITS = ("", "it", "step", "steps", "iter", "batch", "batches", "epoch", "update")
# What launchers and the other ranks raise after one process has died of something else.
AFTERMATH = (
    r"ChildFailedError|CalledProcessError|ProcessRaisedException|ProcessExitedException|NCCL"
    r"|DistBackendError|DistNetworkError|SignalException|BrokenPipe|Connection (?:reset|closed)"
    r"|RayActorError|ActorDiedError"
)
# Where a line about a checkpoint gives its step or epoch, in its words or in the file's name.
CHECKPOINT_STEP = (
    r"(?<![a-z])(?:(?:global_?)?steps?|iter(?:ation|s)?)[\s=:_#-]*(\d{1,12})(?!\.\d|\d|[kK]\b)"
    r"|\b(\d{1,12}) (?:updates|iterations|steps)\b"
    r"|(?:checkpoint-|checkpoints for |ckpt-|\bmodel_(?=\d{7}\.pth))(\d{1,9})(?![\d-])"
)
# Orbax names a checkpoint's folder after its step.
CHECKPOINT_FOLDER = r"[a-z][\w./-]{0,80}/(\d{1,9})[`'.]?(?:\s|$)"
CHECKPOINT_EPOCH = r"(?<![a-z])epoch['\s=:_#-]*(\d{1,6})(?!\.\d|\d)|\b(\d{1,6}) epochs\b"
