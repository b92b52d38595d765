"""The parts of an ingress replica that its routes share."""

from typing import Any

from ray.serve.handle import DeploymentHandle

from app.access import Access
from app.admission import Admission
from app.metrics import IngressMetrics
from app.model_client import ModelClient
from app.offer import Offer
from app.recordings import Recordings
from app.sizing import Sizing
from app.vosk.detection import Detection
from earful.options import ServeOptions


class Service:
    def __init__(self, options: ServeOptions, access: Access, sizing: Sizing, models: "DeploymentHandle[Any]") -> None:
        self.options, self.access, self.sizing, self.models = options, access, sizing, models
        self.offer = Offer(options)
        self.client = ModelClient(models, sizing.call_seconds, sizing.calls)
        self.recordings = Recordings(self.client, sizing)
        self.admission = Admission(options, sizing.streams if options.max_streams is None else options.max_streams)
        self.detection = Detection()
        self.metrics = IngressMetrics()
        self.metrics.requests.set_function(lambda: self.admission.requests)
        self.metrics.streams.set_function(lambda: len(self.admission.streams))
