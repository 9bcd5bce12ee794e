"""The model spec and its one `build`; for each task, its targets and its loss."""

from egojax.tasks.action import ActionTask
from egojax.tasks.classification import ClassificationTask
from egojax.tasks.gaze import GazeTask
from egojax.tasks.joint import JointTask
from egojax.tasks.task import Task, Total

__all__ = ["ActionTask", "ClassificationTask", "GazeTask", "JointTask", "Task", "Total"]
