"""The fields of an InstanceGroup's spec. Both manifests and module options are parsed with this schema."""

from typing import Any

from .parsers import (
    ParseContext,
    ValueParser,
    build_choice_parser,
    build_integer_parser,
    build_list_parser,
    build_map_parser,
    build_numeric_text_parser,
    build_omit_zero_parser,
    build_pattern_parser,
    build_record_parser,
    mark_secret,
    parse_boolean,
    parse_decimal,
    parse_duration,
    parse_int_or_percent,
    parse_text,
    to_snake_case,
)

_NAME_PATTERN = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
DNS_NAME_PATTERN = r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_LABEL_KEY_PATTERN = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME_PATTERN}"
_ROLE_ALIASES = {
    "node": "Node",
    "bastion": "Bastion",
    "apiserver": "APIServer",
    "master": "Master",
    "controlplane": "Master",
}
_SCALING_PROCESSES = (
    "Launch Terminate AddToLoadBalancer AlarmNotification AZRebalance HealthCheck InstanceRefresh ReplaceUnhealthy "
    "ScheduledActions"
)
_SPOT_STRATEGIES = "lowest-price diversified capacity-optimized capacity-optimized-prioritized price-capacity-optimized"
_USER_DATA_TYPES = (
    "x-include-once-url x-include-url cloud-config-archive upstart-job cloud-config part-handler x-shellscript "
    "cloud-boothook"
)


def _parse_role(value: Any, context: ParseContext) -> Any:
    return _ROLE_ALIASES.get(str(value).strip().lower().replace("-", "")) or context.add_invalid_value_error(
        value, "Node, Bastion or Master"
    )


def _declare_fields(parser: ValueParser, names: str) -> dict[str, ValueParser]:
    return dict.fromkeys(names.split(), parser)


_parse_token = build_pattern_parser(r"\S+", "a string without whitespace")
_parse_text_list = build_list_parser(parse_text, unique=False)
_parse_labels = build_map_parser(
    build_pattern_parser(f"({_NAME_PATTERN})?", "at most 63 letters, digits, dashes, dots and underscores"),
    build_pattern_parser(_LABEL_KEY_PATTERN, "a label key such as tier or example.com/tier"),
)
_parse_taints = build_list_parser(
    build_pattern_parser(
        rf"{_LABEL_KEY_PATTERN}(=({_NAME_PATTERN})?)?:(NoSchedule|PreferNoSchedule|NoExecute)",
        "KEY=VALUE:EFFECT or KEY:EFFECT, where the effect is NoSchedule, PreferNoSchedule or NoExecute",
    )
)
parse_security_group_id = build_pattern_parser(r"sg-[\w-]+", "a security group id, which starts with sg-")
_parse_quantity = build_numeric_text_parser(r"[0-9]{1,15}(\.[0-9]+)?([kMGT]|[KMGT]i)?", "a quantity such as 4 or 16G")
_parse_range = build_record_parser({"min": _parse_quantity, "max": _parse_quantity})

_parse_kubelet = build_record_parser(
    {
        **_declare_fields(
            parse_text,
            """authorizationMode bootstrapKubeconfig clientCaFile tlsCertFile tlsPrivateKeyFile tlsMinVersion
            kubeconfigPath logFormat podManifestPath hostnameOverride podInfraContainerImage seccompProfileRoot
            clusterDomain clusterDNS cloudProvider kubeletCgroups runtimeCgroups systemCgroups cgroupRoot hairpinMode
            podCIDR resolvConf evictionHard evictionSoft evictionSoftGracePeriod evictionMinimumReclaim rootDir
            volumePluginDirectory kubeReservedCgroup systemReservedCgroup enforceNodeAllocatable cpuManagerPolicy
            topologyManagerPolicy cgroupDriver containerLogMaxSize memorySwapBehavior""",
        ),
        **_declare_fields(
            parse_boolean,
            """anonymousAuth seccompDefault enableDebuggingHandlers registerNode registerSchedulable serializeImagePulls
            kernelMemcgNotification failSwapOn authenticationTokenWebhook cpuCFSQuota rotateCertificates
            protectKernelDefaults experimentalAllocatableIgnoreEviction""",
        ),
        **_declare_fields(
            build_integer_parser(-1),
            """logLevel readOnlyPort maxPods maxParallelImagePulls imageGCHighThresholdPercent podPidsLimit kubeAPIQPS
            imageGCLowThresholdPercent registryPullQPS registryBurst eventQPS eventBurst containerLogMaxFiles
            eventRecordQPS nodeLeaseDurationSeconds""",
        ),
        **_declare_fields(
            parse_duration,
            """nodeStatusUpdateFrequency imageMinimumGCAge imageMaximumGCAge evictionPressureTransitionPeriod
            runtimeRequestTimeout volumeStatsAggPeriod streamingConnectionIdleTimeout cpuCFSQuotaPeriod
            authenticationTokenWebhookCacheTtl housekeepingInterval shutdownGracePeriod shutdownGracePeriodCriticalPods
            crashLoopBackOffMaxContainerRestartPeriod""",
        ),
        **_declare_fields(_parse_text_list, "tlsCipherSuites allowedUnsafeSysctls"),
        **_declare_fields(build_map_parser(parse_text), "featureGates kubeReserved systemReserved"),
        "evictionMaxPodGracePeriod": build_omit_zero_parser(build_integer_parser(-1)),
        "nodeLabels": _parse_labels,
        "taints": _parse_taints,
    }
)
_parse_containerd = build_record_parser(
    {
        **_declare_fields(parse_text, "address configOverride logLevel root state version sandboxImage"),
        **_declare_fields(
            build_omit_zero_parser(parse_boolean),
            "skipInstall selinuxEnabled installCriCtl installNerdCtl useECRCredentialsForMirrors",
        ),
        "configAdditions": build_map_parser(
            lambda value, context: parse_int_or_percent(value, ParseContext()) or parse_text(value, context)
        ),
        "registryMirrors": build_map_parser(_parse_text_list),
        "nri": build_record_parser(
            {
                "enabled": parse_boolean,
                **_declare_fields(parse_duration, "pluginRegistrationTimeout pluginRequestTimeout"),
            }
        ),
        "nvidiaGPU": build_record_parser(
            {
                **_declare_fields(parse_text, "package image"),
                "enabled": parse_boolean,
                "dcgmExporter": build_map_parser(parse_boolean),
            }
        ),
        "gvisor": build_record_parser({"enabled": parse_boolean, "platform": parse_text}),
        "runc": build_record_parser({"version": parse_text, "packages": build_map_parser(parse_text)}),
        "packages": build_map_parser(parse_text),
    }
)
_parse_volume = build_record_parser(
    {
        "device": _parse_token,
        "size": build_integer_parser(1, 65536),
        "type": build_choice_parser("gp3", "gp2", "io1", "io2", "st1", "sc1", "standard"),
        "key": _parse_token,
        **_declare_fields(build_integer_parser(), "iops throughput"),
        **_declare_fields(parse_boolean, "encrypted deleteOnTermination"),
    },
    required=("device", "size"),
)
_parse_mixed_policy = build_record_parser(
    {
        "instances": build_list_parser(_parse_token),
        "instanceRequirements": build_record_parser(
            {"cpu": _parse_range, "memory": _parse_range, "excludedInstanceTypes": build_list_parser(_parse_token)}
        ),
        "onDemandAllocationStrategy": build_choice_parser("prioritized", "lowest-price"),
        "onDemandBase": build_integer_parser(),
        "onDemandAboveBase": build_integer_parser(0, 100),
        "spotAllocationStrategy": build_choice_parser(*_SPOT_STRATEGIES.split()),
        "spotInstancePools": build_integer_parser(1, 20),
        "weights": build_map_parser(build_integer_parser(1, 999)),
        "launchTemplates": build_map_parser(_parse_token),
    }
)
_parse_hook = build_record_parser(
    {
        **_declare_fields(parse_text, "name manifest"),
        "disabled": parse_boolean,
        "useRawManifest": build_omit_zero_parser(parse_boolean),
        **_declare_fields(_parse_text_list, "requires before"),
        "roles": build_list_parser(_parse_role),
        "execContainer": build_record_parser(
            {"image": parse_text, "command": _parse_text_list, "environment": build_map_parser(parse_text)},
            required=("image",),
        ),
    }
)

SPEC_FIELDS: dict[str, ValueParser] = {
    "role": _parse_role,
    "manager": build_choice_parser("CloudGroup", "Karpenter"),
    "minSize": build_integer_parser(),
    "maxSize": build_integer_parser(),
    "machineType": _parse_token,
    "image": build_pattern_parser(r".+", "an image id or name"),
    "subnets": build_list_parser(_parse_token),
    "zones": build_list_parser(_parse_token),
    "nodeLabels": _parse_labels,
    "taints": _parse_taints,
    "cloudLabels": build_map_parser(parse_text),
    "mixedInstancesPolicy": _parse_mixed_policy,
    "maxPrice": parse_decimal,
    "capacityRebalance": parse_boolean,
    "spotDurationInMinutes": build_integer_parser(60, 360),
    "instanceInterruptionBehavior": build_choice_parser("terminate", "stop", "hibernate"),
    "rootVolumeSize": build_integer_parser(0, 65536),
    "rootVolumeType": build_choice_parser("gp3", "gp2", "io1", "io2", "standard"),
    "rootVolumeIops": build_integer_parser(),
    "rootVolumeThroughput": build_integer_parser(),
    "rootVolumeEncryption": parse_boolean,
    "rootVolumeEncryptionKey": _parse_token,
    "rootVolumeOptimization": parse_boolean,
    "rootVolumeDeleteOnTermination": parse_boolean,
    "volumes": build_list_parser(_parse_volume),
    "associatePublicIp": parse_boolean,
    "securityGroupOverride": parse_security_group_id,
    "additionalSecurityGroups": build_list_parser(parse_security_group_id),
    "iam": build_record_parser({"profile": _parse_token}),
    "instanceMetadata": build_record_parser(
        {
            "httpTokens": build_choice_parser("required", "optional"),
            "httpPutResponseHopLimit": build_integer_parser(1, 64),
        }
    ),
    "detailedInstanceMonitoring": parse_boolean,
    "cpuCredits": build_choice_parser("standard", "unlimited"),
    "tenancy": build_choice_parser("default", "dedicated", "host"),
    "instanceProtection": parse_boolean,
    "suspendProcesses": build_list_parser(build_choice_parser(*_SCALING_PROCESSES.split())),
    "maxInstanceLifetime": parse_duration,
    "externalLoadBalancers": build_list_parser(
        build_record_parser(
            {
                "loadBalancerName": _parse_token,
                "targetGroupArn": build_pattern_parser(r"arn:\S+:targetgroup/\S+", "a target group ARN"),
            }
        )
    ),
    "warmPool": build_record_parser(
        {
            "minSize": build_omit_zero_parser(build_integer_parser()),
            "maxSize": build_integer_parser(),
            "enableLifecycleHook": build_omit_zero_parser(parse_boolean),
            "lifecycleHookTimeout": build_integer_parser(30, 7200),
            "additionalImages": _parse_text_list,
        }
    ),
    "additionalUserData": build_list_parser(
        build_record_parser(
            {
                "name": build_pattern_parser(r'[^"\r\n]+', "a file name"),
                "type": build_choice_parser(*(f"text/{name}" for name in _USER_DATA_TYPES.split())),
                "content": parse_text,
            },
            required=("name", "type", "content"),
        )
    ),
    "compressUserData": parse_boolean,
    "kubelet": _parse_kubelet,
    "containerd": _parse_containerd,
    "sysctlParameters": build_list_parser(build_pattern_parser(r"(?s).*=.*", "NAME=VALUE"), unique=False),
    "packages": build_list_parser(_parse_token),
    "volumeMounts": build_list_parser(
        build_record_parser(
            {
                **_declare_fields(_parse_token, "device path"),
                **_declare_fields(_parse_text_list, "formatOptions mountOptions"),
                "filesystem": build_choice_parser("btfs", "ext4", "xfs"),
            },
            required=("device", "filesystem", "path"),
        )
    ),
    "hooks": build_list_parser(_parse_hook),
    "fileAssets": build_list_parser(
        build_record_parser(
            {
                **_declare_fields(parse_text, "name path content mode"),
                "isBase64": build_omit_zero_parser(parse_boolean),
                "roles": build_list_parser(_parse_role),
            },
            required=("name", "content"),
        )
    ),
    "updatePolicy": build_choice_parser("automatic", "external"),
    "autoscale": parse_boolean,
    "autoscalePriority": build_omit_zero_parser(build_integer_parser(-32768, 32767)),
    "rollingUpdate": build_record_parser(
        {"maxSurge": parse_int_or_percent, "maxUnavailable": parse_int_or_percent, "drainAndTerminate": parse_boolean}
    ),
}

SECRET_FIELDS = frozenset({"userData", "additionalUserData", "hooks", "fileAssets", "containerd"})
"""Their values may contain credentials, so no diff, result, record or error shows them."""
SECRET_OPTIONS = frozenset({*map(to_snake_case, SECRET_FIELDS), "etcd"})
"""The module options and playbook variables that may contain credentials."""

SPEC_FIELDS |= {name: mark_secret(parser) for name, parser in SPEC_FIELDS.items() if name in SECRET_FIELDS}
