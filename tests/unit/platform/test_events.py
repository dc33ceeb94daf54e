import signal

from ansible_collections.nodeops.aws.plugins.plugin_utils._events import open_event_file


def get_blocked_signals():
    return signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_only_the_main_thread_receives_sigint(tmp_path):
    masks, before = [], get_blocked_signals()

    with (
        open_event_file(tmp_path, lambda _: masks.append(get_blocked_signals()), lambda: True) as path,
        open(path, "a") as file,
    ):
        print("{}", file=file)
        assert get_blocked_signals() == before

    assert {signal.SIGINT, signal.SIGTERM} <= masks[0]
