"""Headless Chromium and Firefox, as the system has them. Neither makes a connection of its own."""

import os
import shutil

PROGRAMS = {
    "chromium": shutil.which("chromium") or shutil.which("chromium-browser"),
    "firefox": shutil.which("firefox-esr") or shutil.which("firefox"),
}
_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Playwright's profile already turns off updates, reports and safe browsing.
_FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.server": "",
    "toolkit.telemetry.unified": False,
}
_FIREFOX_VARIABLES = {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}  # Without it, a release ignores `services.settings.server`.
_LAUNCH_MILLISECONDS = 300_000


def launch(playwright, name):
    """Firefox is driven over WebDriver BiDi, which needs neither a driver nor Playwright's own build."""
    assert PROGRAMS[name], f"{name} is not on PATH"
    common = {"executable_path": PROGRAMS[name], "timeout": _LAUNCH_MILLISECONDS}
    if name == "firefox":
        variables = os.environ | _FIREFOX_VARIABLES
        return playwright.firefox.launch(
            channel="moz-firefox", firefox_user_prefs=_FIREFOX_PREFERENCES, env=variables, **common
        )
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Its sandbox does not start as root.
    return playwright.chromium.launch(args=_CHROMIUM_FLAGS, chromium_sandbox=not is_root, **common)
