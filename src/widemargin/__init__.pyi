from . import svm as svm
from .export.onnx import to_onnx as to_onnx
from .export.patching import patch_sklearn as patch_sklearn
from .export.patching import unpatch_sklearn as unpatch_sklearn
from .export.refusal import ExportError as ExportError
from .export.scikit_learn import from_sklearn as from_sklearn
from .export.scikit_learn import to_sklearn as to_sklearn
from .fitting.formulations.budget import BudgetError as BudgetError
from .fitting.formulations.hard_margin import NotSeparableError as NotSeparableError
from .io.model_file import load as load
from .io.model_file import save as save
from .libsvm.estimators import load_libsvm as load_libsvm
from .libsvm.estimators import save_libsvm as save_libsvm
from .local.estimators import LocalSVC as LocalSVC
from .local.estimators import LocalSVR as LocalSVR
from .svm.linear.classifier import LinearSVC as LinearSVC
from .svm.linear.classifier import l1_min_c as l1_min_c
from .svm.linear.regressor import LinearSVR as LinearSVR
from .svm.one_class import OneClassSVM as OneClassSVM
from .svm.svc import SVC as SVC
from .svm.svc import BudgetSVC as BudgetSVC
from .svm.svc import NuSVC as NuSVC
from .svm.svr import SVR as SVR
from .svm.svr import NuSVR as NuSVR
from .tuning import SVCCV as SVCCV
from .tuning import SVRCV as SVRCV

__version__: str
