"""The built-in methods, one file each."""

from trainers.methods.adversarial_training import AdversarialTraining
from trainers.methods.ascc import ASCC
from trainers.methods.augment import Augment
from trainers.methods.base import Method, Numbers, Setup
from trainers.methods.cert_ed import CertED
from trainers.methods.dsrm import DSRM
from trainers.methods.finetune import FineTune
from trainers.methods.flooding_x import FloodingX
from trainers.methods.freelb import FreeLB
from trainers.methods.freelb_plus_plus import FreeLBPlusPlus
from trainers.methods.infobert import InfoBERT
from trainers.methods.label_smoothing import LabelSmoothing
from trainers.methods.none import NoTraining
from trainers.methods.pgd import PGD
from trainers.methods.r3f import R3F
from trainers.methods.ranmask import RanMASK
from trainers.methods.s2r2 import S2R2
from trainers.methods.smart import SMART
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
