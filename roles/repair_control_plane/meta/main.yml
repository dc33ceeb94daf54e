---
dependencies: [nodeops.aws.control_plane]
