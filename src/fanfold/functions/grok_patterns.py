"""The patterns that every Grok expression can name. Their names and fields are those of Logstash and Bento."""

from __future__ import annotations

_HEX = "[0-9A-Fa-f]"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)"
_PIECE = f"{_HEX}{{1,4}}"


def _ipv6() -> str:
    """Eight pieces, or fewer around `::`. An IPv4 address may stand for the last two. Longer forms come first."""
    forms = [f"(?:{_PIECE}:){{6}}(?:%{{IPV4}}|{_PIECE}:{_PIECE})"]
    for before in range(7, -1, -1):
        start, room = f"(?:{_PIECE}:){{{before}}}:" if before else "::", 7 - before
        ends = [f"(?:{_PIECE}:){{0,{room - 2}}}%{{IPV4}}"] * (room >= 2)
        ends += [f"{_PIECE}(?::{_PIECE}){{0,{room - 1}}}"] * (room >= 1)
        forms.append(f"{start}(?:{'|'.join([*ends, ''])})")
    return f"(?:{'|'.join(forms)})(?:%[\\w.-]+)?"


def _in_both_cases(*words: str) -> str:
    return "|".join(f"[{word[0].upper()}{word[0]}]{word[1:]}|{word.upper()}" for word in words)


_LEVELS = ("alert", "trace", "debug", "notice", "info", "fatal", "severe", "emergency", "emerg")
_SHORTENED_LEVELS = ("warning", "warn", "war", "error", "err", "er", "critical", "crit", "cri")

PATTERNS = {
    # Text and numbers
    "WORD": r"\b\w+\b",
    "SPACE": r"\s*",
    "NOTSPACE": r"\S+",
    "DATA": ".*?",
    "GREEDYDATA": ".*",
    "QUOTEDSTRING": r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""",
    "QS": "%{QUOTEDSTRING}",
    "INT": r"[-+]?\d+",
    "POSINT": r"\b[1-9]\d*\b",
    "NONNEGINT": r"\b\d+\b",
    "BASE10NUM": r"[-+]?\d+(?:\.\d+)?|\.\d+",
    "NUMBER": "%{BASE10NUM}",
    "BASE16NUM": f"(?:0[xX])?{_HEX}+",
    "UUID": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "LOGLEVEL": _in_both_cases(*_LEVELS, *_SHORTENED_LEVELS),
    # Users, hosts and paths
    "USERNAME": r"[\w.-]+",
    "USER": "%{USERNAME}",
    "EMAILLOCALPART": r"[A-Za-z][\w+,./:;<=-]+",
    "EMAILADDRESS": "%{EMAILLOCALPART}@%{HOSTNAME}",
    "HTTPDUSER": "%{EMAILADDRESS}|%{USER}",
    "CISCOMAC": rf"{_HEX}{{4}}(?:\.{_HEX}{{4}}){{2}}",
    "WINDOWSMAC": f"{_HEX}{{2}}(?:-{_HEX}{{2}}){{5}}",
    "COMMONMAC": f"{_HEX}{{2}}(?::{_HEX}{{2}}){{5}}",
    "MAC": "%{CISCOMAC}|%{WINDOWSMAC}|%{COMMONMAC}",
    "IPV4": rf"{_OCTET}(?:\.{_OCTET}){{3}}",
    "IPV6": _ipv6(),
    "IP": "%{IPV6}|%{IPV4}",
    "HOSTNAME": r"\b[0-9A-Za-z][0-9A-Za-z-]*(?:\.[0-9A-Za-z][0-9A-Za-z-]*)*\.?",
    "HOST": "%{HOSTNAME}",
    "IPORHOST": "%{IP}|%{HOSTNAME}",
    "HOSTPORT": "%{IPORHOST}:%{POSINT}",
    "UNIXPATH": r"/\S*",
    "WINPATH": r"(?:[A-Za-z]:|\\)(?:\\[^\\?*]*)+",
    "PATH": "%{UNIXPATH}|%{WINPATH}",
    "TTY": r"/dev/(?:pts|tty)\w*/?\d+",
    "URIPROTO": r"[A-Za-z]+(?:\+[A-Za-z+]+)?",
    "URIHOST": "%{IPORHOST}(?::%{POSINT:port})?",
    "URIPATH": r"/[\w/!#$%'()*+,.:;=@{}~-]*",
    "URIPARAM": r"\?[\w/!#$%&'()*+,.:;<=>?@\[\]{|}~-]*",
    "URIPATHPARAM": "%{URIPATH}%{URIPARAM}?",
    "URI": "%{URIPROTO}://(?:%{USER}(?::[^@]*)?@)?%{URIHOST}?%{URIPATHPARAM}?",
    # Dates and times
    "YEAR": r"\d\d(?:\d\d)?",
    "MONTH": (
        r"\b(?:Jan(?:uary?)?|Feb(?:ruary?)?|M[aä]?r(?:ch|z)?|Apr(?:il)?|Ma[yi]|Jun[ei]?|Jul[yi]?|Aug(?:ust)?"
        r"|Sep(?:tember)?|O[ck]t(?:ober)?|Nov(?:ember)?|De[cz](?:ember)?)\b"
    ),
    "MONTHNUM": "1[0-2]|0?[1-9]",
    "MONTHNUM2": "1[0-2]|0[1-9]",
    "MONTHDAY": r"3[01]|[12]\d|0?[1-9]",
    "DAY": "(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun",
    "HOUR": r"2[0-3]|[01]?\d",
    "MINUTE": r"[0-5]\d",
    "SECOND": r"(?:60|[0-5]?\d)(?:[.,:]\d+)?",
    "TIME": "%{HOUR}:%{MINUTE}:%{SECOND}",
    "TZ": "UTC|[CEMP][DS]T",
    "DATE_US": "%{MONTHNUM}[/-]%{MONTHDAY}[/-]%{YEAR}",
    "DATE_EU": "%{MONTHDAY}[./-]%{MONTHNUM}[./-]%{YEAR}",
    "DATE": "%{DATE_US}|%{DATE_EU}",
    "DATESTAMP": "%{DATE}[ -]%{TIME}",
    "ISO8601_SECOND": "%{SECOND}",
    "ISO8601_TIMEZONE": "Z|[-+]%{HOUR}:?%{MINUTE}",
    "TIMESTAMP_ISO8601": "%{YEAR}-%{MONTHNUM}-%{MONTHDAY}[T ]%{HOUR}:?%{MINUTE}(?::?%{SECOND})?%{ISO8601_TIMEZONE}?",
    "DATESTAMP_RFC822": "%{DAY} %{MONTH} %{MONTHDAY} %{YEAR} %{TIME} %{TZ}",
    "DATESTAMP_RFC2822": "%{DAY}, %{MONTHDAY} %{MONTH} %{YEAR} %{TIME} %{ISO8601_TIMEZONE}",
    "DATESTAMP_OTHER": "%{DAY} %{MONTH} %{MONTHDAY} %{TIME} %{TZ} %{YEAR}",
    "DATESTAMP_EVENTLOG": "%{YEAR}%{MONTHNUM2}%{MONTHDAY}%{HOUR}%{MINUTE}%{SECOND}",
    "HTTPDATE": "%{MONTHDAY}/%{MONTH}/%{YEAR}:%{TIME} %{INT}",
    "HTTPDERROR_DATE": "%{DAY} %{MONTH} %{MONTHDAY} %{TIME} %{YEAR}",
    # Syslog
    "SYSLOGTIMESTAMP": "%{MONTH} +%{MONTHDAY} %{TIME}",
    "PROG": r"[!-Z\\^-~]+",
    "SYSLOGPROG": r"%{PROG:program}(?:\[%{POSINT:pid}\])?",
    "SYSLOGHOST": "%{IPORHOST}",
    "SYSLOGFACILITY": "<%{NONNEGINT:facility}.%{NONNEGINT:priority}>",
    "SYSLOGBASE": "%{SYSLOGTIMESTAMP:timestamp} (?:%{SYSLOGFACILITY} )?%{SYSLOGHOST:logsource} %{SYSLOGPROG}:",
    # Apache's logs
    "COMMONAPACHELOG": (
        r"%{IPORHOST:clientip} %{HTTPDUSER:ident} %{USER:auth} \[%{HTTPDATE:timestamp}\] "
        r'"(?:%{WORD:verb} %{NOTSPACE:request}(?: HTTP/%{NUMBER:httpversion})?|%{DATA:rawrequest})" '
        r"%{NUMBER:response} (?:%{NUMBER:bytes}|-)"
    ),
    "COMBINEDAPACHELOG": "%{COMMONAPACHELOG} %{QS:referrer} %{QS:agent}",
    "HTTPD20_ERRORLOG": (
        r"\[%{HTTPDERROR_DATE:timestamp}\] \[%{LOGLEVEL:loglevel}\] "
        r"(?:\[client %{IPORHOST:clientip}\] )?%{GREEDYDATA:errormsg}"
    ),
    "HTTPD24_ERRORLOG": (
        r"\[%{HTTPDERROR_DATE:timestamp}\] \[%{WORD:module}:%{LOGLEVEL:loglevel}\] "
        r"\[pid %{POSINT:pid}:tid %{NUMBER:tid}\](?: \(%{POSINT:proxy_errorcode}\)%{DATA:proxy_errormessage}:)?"
        r"(?: \[client %{IPORHOST:client}:%{POSINT:clientport}\])? %{DATA:errorcode}: %{GREEDYDATA:message}"
    ),
    "HTTPD_ERRORLOG": "%{HTTPD20_ERRORLOG}|%{HTTPD24_ERRORLOG}",
}
