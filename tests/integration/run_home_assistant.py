"""Runs Home Assistant, in its own Python, with only the components that the tests need.

It takes the configuration folder, and prints an administrator's token once it has started.
"""

import asyncio
import logging
import sys
from datetime import timedelta
from unittest import mock

from homeassistant import auth, bootstrap, config, config_entries, core, core_config, loader
from homeassistant.auth.const import GROUP_ID_ADMIN
from homeassistant.auth.models import TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN
from homeassistant.setup import async_setup_component

COMPONENTS = (
    *("homeassistant", "persistent_notification", "http", "api", "websocket_api", "config", "webhook"),
    *("conversation", "assist_pipeline", "input_boolean", "automation"),
)


async def main(folder):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    settings = await config.async_hass_config_yaml(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, settings)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    await core_config.async_process_ha_core_config(hass, {})
    for component in COMPONENTS:
        assert await async_setup_component(hass, component, settings), component
    user = await hass.auth.async_create_user("Owner", group_ids=[GROUP_ID_ADMIN])
    grant = await hass.auth.async_create_refresh_token(
        user,
        client_name="Talkwire",
        token_type=TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN,
        access_token_expiration=timedelta(days=1),
    )
    await hass.async_start()
    print(hass.auth.async_create_access_token(grant), flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    with mock.patch("homeassistant.components.network.util.async_get_source_ip", return_value="127.0.0.1"):
        asyncio.run(main(sys.argv[1]))
