---
# A play's variables also apply to the hosts that its tasks are delegated to. A playbook that delegates therefore reads
# this file for those hosts, so that the connection of localhost.yml does not replace their own.
{}
