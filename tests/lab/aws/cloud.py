"""The state of the lab's AWS account."""

import base64
import itertools
import random
from dataclasses import dataclass, field
from datetime import datetime

from ..calls import ApiError
from . import catalog
from .responses import build_validation_error, get_current_time


@dataclass(eq=False)
class Instance:
    id: str
    group: ScalingGroup | None = field(repr=False)
    zone: str
    subnet: str
    type: str
    image: str
    ip: str
    data: dict = field(repr=False)  # the launch template data that it booted with
    source: dict = field(repr=False)  # LaunchTemplate or LaunchConfigurationName, as the group reports it
    tags: dict = field(repr=False)
    spot: bool = False
    weight: int | None = None
    protected: bool = False
    healthy: bool = True
    state: str = "pending"
    lifecycle: str = "Pending"
    launched_at: datetime = field(default_factory=get_current_time, repr=False)
    ready_at: float | None = None  # time.monotonic() when its Node turned Ready
    is_prebuilt: bool = False  # part of the cluster as built, so already running
    has_injected_failure: bool = False  # if so, the observer does not attribute its loss to the product
    pending_hooks: set = field(default_factory=set, repr=False)  # lifecycle hooks

    @property
    def node_name(self):
        """kops names Nodes after the instance; other clusters after its address."""
        return self.id if "kops.k8s.io/instancegroup" in self.tags else self.dns_name

    @property
    def dns_name(self):
        return f"ip-{self.ip.replace('.', '-')}.ec2.internal"

    @property
    def user_data(self):
        return base64.b64decode(self.data.get("UserData", ""))

    @property
    def is_alive(self):
        return self.state in ("pending", "running")

    @property
    def is_terminating(self):
        return self.lifecycle.startswith("Terminat")

    @property
    def role(self):
        if "k8s.io/role/bastion" in self.tags:
            return "bastion"
        return "control-plane" if {"k8s.io/role/control-plane", "k8s.io/role/master"} & self.tags.keys() else "node"


@dataclass(eq=False)
class ScalingGroup:
    fields: dict  # as DescribeAutoScalingGroups returns them, except for the fields below
    tags: dict = field(default_factory=dict)  # key: (value, propagate)
    instances: list = field(default_factory=list)
    suspended: set = field(default_factory=set)
    metrics: set = field(default_factory=set)
    hooks: dict = field(default_factory=dict)
    schedules: dict = field(default_factory=dict)
    policies: dict = field(default_factory=dict)
    refreshes: list = field(default_factory=list)
    warm: list = field(default_factory=list)
    distribution_changed: bool = False
    pending_replacement: tuple | None = (
        None  # AWS's own replacement in progress: (new instance, old instance, process name)
    )
    timers: set = field(default_factory=set)

    @property
    def name(self):
        return self.fields["AutoScalingGroupName"]

    @property
    def members(self):
        """The instances that count towards desired capacity."""
        return [i for i in self.instances if not i.is_terminating and i.lifecycle != "Standby"]

    @property
    def capacity(self):
        return sum(instance.weight or 1 for instance in self.members)

    @property
    def tag_values(self):
        return {key: value for key, (value, _) in self.tags.items()}

    @property
    def template(self):
        mixed = self.fields.get("MixedInstancesPolicy")
        return mixed["LaunchTemplate"]["LaunchTemplateSpecification"] if mixed else self.fields.get("LaunchTemplate")


@dataclass
class Template:
    fields: dict
    versions: dict  # number: the version as described
    issued: int = 0  # numbers are never used twice


class Cloud:
    """Hold `lock` to change anything here. Listeners are called with it held, so they must be quick."""

    def __init__(self, clock, timings, network):
        self.clock, self.lock, self.timings = clock, clock.lock, timings
        # Ids and addresses outlast a reset, so that a late event from one test cannot match the next one's instances.
        self._ids = random.Random(0)
        self._hosts = itertools.count()
        self.network = network
        self.reset()

    def reset(self, seed=0):
        self.random = random.Random(seed)
        self.groups, self.instances, self.templates, self.launch_configurations = {}, {}, {}, {}
        self.subnets, self.security_groups, self.volumes = {}, {}, {}
        self.key_pairs, self.deleted_instance_profiles = {"operator"}, set()
        self.target_groups, self.load_balancers, self.classic_load_balancers, self.targets = {}, {}, {}, {}
        self.hook_results = {}  # by lifecycle hook: what its handler answers, if not CONTINUE
        self.health_checks = {}  # by load balancer, or by that and a port: whether a target passes
        self.deregistration_delays = {}  # by load balancer, where it differs from `timings.deregistration`
        self.images, self.parameters = catalog.build_default_images(), catalog.build_default_parameters()
        self.activities, self.client_tokens, self.stale_views = [], {}, []
        self.capacity_shortages, self.vcpu_quotas = [], {}  # the applied values, by quota code
        self.addresses_per_instance, self.alarms = 1, {}
        self.on_launch, self.on_terminate, self.on_shutdown, self.on_terminated = [], [], [], []

    def generate_id(self, prefix):
        return f"{prefix}-0{self._ids.getrandbits(64):016x}"

    def allocate_address(self, zone):
        block, host = divmod(next(self._hosts), 250)
        return f"{self.network}.{catalog.ZONES.index(zone) * 32 + block % 32}.{host + 4}"

    def add_image(self, name, architecture="x86_64", **attributes):
        image_id = self.generate_id("ami")
        self.images[image_id] = catalog.build_image(image_id, name, architecture, **attributes)
        return image_id

    def get_group(self, name):
        if name not in self.groups:
            raise build_validation_error(f"AutoScalingGroup name not found - AutoScalingGroup '{name}' not found")
        return self.groups[name]

    def get_template(self, LaunchTemplateId=None, LaunchTemplateName=None, **_):
        if LaunchTemplateId:
            if LaunchTemplateId in self.templates:
                return self.templates[LaunchTemplateId]
            message = f"The specified launch template, with template ID {LaunchTemplateId}, does not exist."
            raise ApiError("InvalidLaunchTemplateId.NotFound", message)
        for template in self.templates.values():
            if template.fields["LaunchTemplateName"] == LaunchTemplateName:
                return template
        message = f"The specified launch template, with template name {LaunchTemplateName}, does not exist."
        raise ApiError("InvalidLaunchTemplateName.NotFoundException", message)

    def get_version(self, specification):
        template = self.get_template(**specification)
        name = str(specification.get("Version", "$Default"))
        aliases = {"$Latest": max(template.versions), "$Default": template.fields["DefaultVersionNumber"]}
        number = int(name) if name.isdigit() else aliases.get(name)
        if number not in template.versions:
            raise ApiError("InvalidLaunchTemplateId.VersionNotFound", f"Launch template version {name} does not exist.")
        return template.versions[number]

    def resolve_image(self, name):
        return self.parameters.get(name.removeprefix("resolve:ssm:"), name) if name.startswith("resolve:") else name

    def run_idempotently(self, token, request, create):
        """A repeated client token gives the first reply again."""
        if token not in self.client_tokens or token is None:
            self.client_tokens[token] = (request, create())
        first_request, reply = self.client_tokens[token]
        if first_request != request:
            raise ApiError("IdempotentParameterMismatch", "The client token was used with different parameters.")
        return reply
