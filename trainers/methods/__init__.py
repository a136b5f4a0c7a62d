"""The built-in methods, one file each."""

from trainers.methods.adversarial_training import AdversarialTraining
from trainers.methods.ascc import ASCC
from trainers.methods.ascent import PGD, FreeLB, FreeLBPlusPlus
from trainers.methods.augment import Augment
from trainers.methods.base import Method, Numbers, Setup
from trainers.methods.consistency import R3F, SMART
from trainers.methods.dsrm import DSRM
from trainers.methods.finetune import FineTune, LabelSmoothing, NoTraining
from trainers.methods.flooding_x import FloodingX
from trainers.methods.infobert import InfoBERT
from trainers.methods.s2r2 import S2R2
from trainers.methods.smoothing import CertED, RanMASK
from trainers.methods.tavat import TAVAT

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        FineTune,
        PGD,
        FreeLB,
        FreeLBPlusPlus,
        TAVAT,
        InfoBERT,
        FloodingX,
        DSRM,
        R3F,
        SMART,
        S2R2,
        Augment,
        AdversarialTraining,
        ASCC,
        RanMASK,
        CertED,
        LabelSmoothing,
        NoTraining,
    )
}
"""Each built-in training method's class, by the name that a grid gives it."""

__all__ = [
    "ASCC",
    "DSRM",
    "METHODS",
    "PGD",
    "R3F",
    "S2R2",
    "SMART",
    "TAVAT",
    "AdversarialTraining",
    "Augment",
    "CertED",
    "FineTune",
    "FloodingX",
    "FreeLB",
    "FreeLBPlusPlus",
    "InfoBERT",
    "LabelSmoothing",
    "Method",
    "NoTraining",
    "Numbers",
    "RanMASK",
    "Setup",
]
