"""`talkwire devices`."""

from talkwire_tools.commands.options import Json
from talkwire_tools.terminal import note, result, result_json


def devices(json: Json = False) -> None:
    """List microphones and loudspeakers."""
    from talkwire_nodes.audio.devices import list_devices

    found = list_devices()
    if not found:
        note("there are no audio devices; files can still be used")
    width = max((len(device.name) for device in found), default=0)
    for device in found:
        if json:
            result_json(device._asdict())
            continue
        defaults = " and ".join(["input"] * device.default_input + ["output"] * device.default_output)
        result(
            f"{device.number:2}  {device.name:{width}}  {device.inputs:2} in  {device.outputs:2} out  "
            f"{device.rate:6} Hz  {device.system}{f'  (default {defaults})' if defaults else ''}"
        )
