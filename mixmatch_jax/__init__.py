"""Semi-supervised learning for vision-and-language models, in JAX."""

from etils import epy as _epy

# A name is imported on first use, since JAX takes seconds to load. `as` tells type checkers that it
# is public. No name may be that of a subpackage, which would replace it when it is imported.
with _epy.lazy_api_imports(globals()):
    from mixmatch_jax import methods as methods
    from mixmatch_jax.batch import Batch as Batch
    from mixmatch_jax.batch import Inputs as Inputs
    from mixmatch_jax.config import DataConfig as DataConfig
    from mixmatch_jax.config import OptimizerConfig as OptimizerConfig
    from mixmatch_jax.config import PretrainConfig as PretrainConfig
    from mixmatch_jax.config import TrainConfig as TrainConfig
    from mixmatch_jax.data.detection import Detector as Detector
    from mixmatch_jax.data.encoders import PictureEncoder as PictureEncoder
    from mixmatch_jax.data.encoders import TextEncoder as TextEncoder
    from mixmatch_jax.data.prepare import prepare as prepare
    from mixmatch_jax.data.readers.corpus import Columns as Columns
    from mixmatch_jax.data.readers.corpus import Options as Options
    from mixmatch_jax.data.readers.sentences import read_sentences as read_sentences
    from mixmatch_jax.errors import BadRows as BadRows
    from mixmatch_jax.errors import UserError as UserError
    from mixmatch_jax.few_labels.commands import fit as fit
    from mixmatch_jax.few_labels.commands import suggest as suggest
    from mixmatch_jax.few_labels.estimator import FewLabelClassifier as FewLabelClassifier
    from mixmatch_jax.few_labels.session import Session as Session
    from mixmatch_jax.inference.classifier import Answer as Answer
    from mixmatch_jax.inference.classifier import Classifier as Classifier
    from mixmatch_jax.inference.classifier import load as load
    from mixmatch_jax.inference.embedding import embed as embed
    from mixmatch_jax.inference.evaluation import evaluate as evaluate
    from mixmatch_jax.inference.evaluation import evaluate_table as evaluate_table
    from mixmatch_jax.inference.prediction import Prediction as Prediction
    from mixmatch_jax.inference.prediction import predict as predict
    from mixmatch_jax.inference.prediction import predict_table as predict_table
    from mixmatch_jax.inference.prediction import stream_predictions as stream_predictions
    from mixmatch_jax.latent.finetuning import TextConfig as TextConfig
    from mixmatch_jax.latent.finetuning import finetune_gpt2 as finetune_gpt2
    from mixmatch_jax.latent.interpolation import interpolate as interpolate
    from mixmatch_jax.latent.settings import InterpolationSettings as InterpolationSettings
    from mixmatch_jax.methods import AdaMatch as AdaMatch
    from mixmatch_jax.methods import BatchSelfTraining as BatchSelfTraining
    from mixmatch_jax.methods import CoMatch as CoMatch
    from mixmatch_jax.methods import DeFixMatch as DeFixMatch
    from mixmatch_jax.methods import FixMatch as FixMatch
    from mixmatch_jax.methods import FlexMatch as FlexMatch
    from mixmatch_jax.methods import FreeMatch as FreeMatch
    from mixmatch_jax.methods import FullMixMatch as FullMixMatch
    from mixmatch_jax.methods import GroupMatch as GroupMatch
    from mixmatch_jax.methods import IterativeSelfTraining as IterativeSelfTraining
    from mixmatch_jax.methods import MeanTeacher as MeanTeacher
    from mixmatch_jax.methods import Methods as Methods
    from mixmatch_jax.methods import MixMatch as MixMatch
    from mixmatch_jax.methods import Mixup as Mixup
    from mixmatch_jax.methods import PiModel as PiModel
    from mixmatch_jax.methods import PseudoLabel as PseudoLabel
    from mixmatch_jax.methods import SimMatch as SimMatch
    from mixmatch_jax.methods import SoftMatch as SoftMatch
    from mixmatch_jax.methods import Supervised as Supervised
    from mixmatch_jax.methods import Uda as Uda
    from mixmatch_jax.methods import Vat as Vat
    from mixmatch_jax.methods.base import Method as Method
    from mixmatch_jax.methods.base import Outcome as Outcome
    from mixmatch_jax.methods.base import Trainable as Trainable
    from mixmatch_jax.methods.consistency import Consistency as Consistency
    from mixmatch_jax.methods.consistency import Targets as Targets
    from mixmatch_jax.models.config import Architecture as Architecture
    from mixmatch_jax.models.config import Compute as Compute
    from mixmatch_jax.models.config import ModelConfig as ModelConfig
    from mixmatch_jax.models.interface import logits_of as logits_of
    from mixmatch_jax.models.own_backbones import register_backbone as register_backbone
    from mixmatch_jax.pretraining.run import pretrain as pretrain
    from mixmatch_jax.study.config import Arm as Arm
    from mixmatch_jax.study.config import StudyConfig as StudyConfig
    from mixmatch_jax.study.run import study as run_study  # noqa: F401
    from mixmatch_jax.training.compilation import cache_compilations as cache_compilations
    from mixmatch_jax.training.compilation import reuse_cuda_graphs as reuse_cuda_graphs
    from mixmatch_jax.training.finetuning import train as train
    from mixmatch_jax.training.step import Learner as Learner
    from mixmatch_jax.weights.from_pytorch import LayersAroundBert as LayersAroundBert
    from mixmatch_jax.weights.from_pytorch import from_pytorch as from_pytorch
    from mixmatch_jax.weights.saved_model import load_model as load_model
    from mixmatch_jax.weights.saved_model import save_model as save_model
    from mixmatch_jax.weights.to_pytorch import to_pytorch as to_pytorch

# Type checkers would read a computed `__all__` as an empty one.
globals()["__all__"] = sorted(name for name in globals()["__dir__"]() if not name.startswith("_"))
