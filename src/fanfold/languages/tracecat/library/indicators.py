"""Network addresses, and indicators found in text. Each `extract_` gives distinct matches in first-seen order."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.languages.tracecat.library.calling import function

# A pattern cannot start in the middle of what it would match, which keeps the search linear in long text.
_DOMAIN = r"(?:[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?\.){1,126}[a-zA-Z]{2,63}"
_BARE_DOMAIN = rf"(?<![\w:/-])(?<![\w-]\.){_DOMAIN}(?![\w:/-]|\.\w)"
_EMAIL = rf"(?<![\w.%+-])\.*+([\w.%+-]++@{_DOMAIN})\b"
_IPV4 = r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}"
_IPV6 = rf"(?i)(?<!\w)(?:[0-9a-f]{{0,4}}:){{2,8}}(?:{_IPV4}|[0-9a-f]{{1,4}}|(?<=::))(?!\w|:[0-9a-f:])"
_MAC = r"(?i)\b(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}\b"
_AFTER_SCHEME = r"""://(?:[^\s/@]++@)?[\w-]+(?:\.[\w-]+)+(?::[0-9]+)?(?:[/?#](?:[^\s<>"'()]|\([^\s<>"'()]*+\))*+)?"""


@function("check_ip_version", Example("FN.check_ip_version('2001:db8::1')", 6))
def check_ip_version(address: str) -> int:
    """4 or 6."""
    return ip_address(address).version


@function("ipv4_in_subnet", Example("FN.ipv4_in_subnet('192.0.2.7', '192.0.2.0/24')", True))
def ipv4_in_subnet(address: str, subnet: str) -> bool:
    """Whether an IPv4 address is in a CIDR range."""
    return IPv4Address(address) in IPv4Network(subnet)


@function("ipv6_in_subnet", Example("FN.ipv6_in_subnet('2001:db8::7', '2001:db8::/32')", True))
def ipv6_in_subnet(address: str, subnet: str) -> bool:
    """Whether an IPv6 address is in a CIDR range."""
    return IPv6Address(address) in IPv6Network(subnet)


@function("ipv4_is_public", Example("FN.ipv4_is_public('10.1.2.3')", False))
def ipv4_is_public(address: str) -> bool:
    """Whether an IPv4 address can be reached from the internet."""
    return IPv4Address(address).is_global


@function("ipv6_is_public", Example("FN.ipv6_is_public('fe80::1')", False))
def ipv6_is_public(address: str) -> bool:
    """Whether an IPv6 address can be reached from the internet."""
    return IPv6Address(address).is_global


def _distinct(matches: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(matches))


def _find(pattern: str, text: str, include_defanged: bool = False) -> list[str]:
    if include_defanged:
        text = re.sub(r"(?i)\[\.\]|\(\.\)|\[dot\]| dot ", ".", text).replace("[:]", ":")
        text = re.sub(r"(?i)hxxp", "http", text)
    return _distinct(re.findall(pattern, text))


def _extractor(name: str, description: str, pattern: str, sample: str) -> None:
    example = Example(f"FN.extract_{name}(TRIGGER)", [sample], given=f"saw {sample}, then {sample}.")

    @function(f"extract_{name}", example, doc=f"The distinct {description} in the text.")
    def extract(text: str) -> list[str]:
        return _find(pattern, text)


_extractor("asns", "autonomous system numbers", r"\bAS[0-9]+\b", "AS64500")
_extractor("cves", "CVE identifiers", r"CVE-[0-9]{4}-[0-9]{4,7}(?![0-9])", "CVE-2031-12345")
for _name, _digits in {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}.items():
    _extractor(_name, f"words of {_digits} hex digits", rf"\b[0-9a-fA-F]{{{_digits}}}\b", "0f" * (_digits // 2))


@function("extract_mac", Example("FN.extract_mac('nic 02-AB-00-11-22-FF')", ["02:ab:00:11:22:ff"]))
def extract_mac(text: str) -> list[str]:
    """The distinct MAC addresses in the text, in lower case and with colons."""
    return _distinct(found.lower().replace("-", ":") for found in _find(_MAC, text))


def _is_valid(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


@function("extract_ipv4", Example("FN.extract_ipv4('192[.]0[.]2[.]7, 300.1.1.1', True)", ["192.0.2.7"]))
def extract_ipv4(text: str, include_defanged: Any = False) -> list[str]:
    """The distinct IPv4 addresses in the text."""
    return [found for found in _find(rf"\b{_IPV4}\b", text, include_defanged) if _is_valid(IPv4Address, found)]


@function("extract_ipv6", Example("FN.extract_ipv6('peer [2001:db8::7]:443')", ["2001:db8::7"]))
def extract_ipv6(text: str, include_defanged: Any = False) -> list[str]:
    """The distinct IPv6 addresses in the text."""
    return [found for found in _find(_IPV6, text, include_defanged) if found != "::" and _is_valid(IPv6Address, found)]


@function("extract_ip", Example("FN.extract_ip('::1 or 192.0.2.7')", ["192.0.2.7", "::1"]))
def extract_ip(text: str, include_defanged: Any = False) -> list[str]:
    """The distinct IPv4 addresses in the text, and then the IPv6 ones."""
    return extract_ipv4(text, include_defanged) + extract_ipv6(text, include_defanged)


@function("extract_domains", Example("FN.extract_domains('from depot.example.org.')", ["depot.example.org"]))
def extract_domains(text: str, include_defanged: Any = False) -> list[str]:
    """The distinct domain names in the text that are not next to a colon or a slash."""
    return _find(_BARE_DOMAIN, text, include_defanged)


@function("extract_urls", Example("FN.extract_urls('see https://example.org/a?b=1.')", ["https://example.org/a?b=1"]))
def extract_urls(text: str, http_only: Any = False, include_defanged: Any = False) -> list[str]:
    """The distinct HTTP, FTP, SFTP, TCP and UDP URLs in the text."""
    schemes = "https?" if http_only else "https?|ftps?|sftp|tcp|udp"
    return _distinct(
        url.rstrip(".?&=/#") for url in _find(rf"(?i)\b(?:{schemes}){_AFTER_SCHEME}", text, include_defanged)
    )


@function("extract_emails", Example("FN.extract_emails('to Ines+x@example.org.')", ["Ines+x@example.org"]))
def extract_emails(text: str, normalize: Any = False) -> list[str]:
    """The distinct email addresses in the text."""
    found = _find(_EMAIL, text)
    return _distinct(map(normalize_email, found)) if normalize else found


@function("normalize_email", Example("FN.normalize_email('Ines+orders@Example.ORG')", "ines@example.org"))
def normalize_email(address: str) -> str:
    """The address in lower case and without its `+tag`."""
    name, at, domain = address.lower().rpartition("@")
    if not at:
        raise ItemError(f"`{address}` is not an email address")
    return f"{name.partition('+')[0]}@{domain}"
