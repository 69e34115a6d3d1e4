// What the page shows is in its address, so that it can be reloaded and shared.

export const parameters = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value)).toString();
export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Changes fields of the address, without leaving the page. */
export const amend = (fields) => history.replaceState(null, "", `#${parameters({ ...place(), ...fields })}`);
