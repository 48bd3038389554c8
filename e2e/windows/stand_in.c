/* Stands in for computenetwork.dll, and hands each call to the fake HNS in relay.py.
 *
 * The compiler holds these functions to mingw-w64's declarations of the real ones. Strings and
 * handles have the real ones' owners, so a caller that mishandles them leaks or crashes.
 */
#include <winsock2.h>
#include <windows.h>
#include <computenetwork.h>
#include <ntsecapi.h>

#define PORT 5711
#define SERVICE_DOWN ((HRESULT)0x800706B5)

typedef struct { PCWSTR kind; GUID id; } Object;

static LONG open_handles;
static const GUID no_id;

static void send_text(SOCKET to, PCWSTR text) {
    int size = lstrlenW(text) * sizeof(WCHAR);
    send(to, (char *)&size, sizeof size, 0);
    send(to, (char *)text, size, 0);
}

static BOOL receive(SOCKET from, void *into, int size) {
    return recv(from, into, size, MSG_WAITALL) == size;
}

static void receive_text(SOCKET from, PWSTR *out) {
    int size = 0;
    PWSTR text = NULL;
    if (receive(from, &size, sizeof size) && size) {
        text = CoTaskMemAlloc(size + sizeof(WCHAR));
        receive(from, text, size);
        text[size / sizeof(WCHAR)] = 0;
    }
    if (out) *out = text; else CoTaskMemFree(text);
}

static HRESULT ask(PCWSTR verb, PCWSTR kind, REFGUID id, PCWSTR json, PWSTR *reply, PWSTR *error) {
    WSADATA unused;
    WSAStartup(MAKEWORD(2, 2), &unused);
    struct sockaddr_in relay = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    relay.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    SOCKET link = socket(AF_INET, SOCK_STREAM, 0);
    HRESULT result = SERVICE_DOWN;
    if (connect(link, (struct sockaddr *)&relay, sizeof relay) == 0) {
        WCHAR guid[39];
        StringFromGUID2(id, guid, ARRAYSIZE(guid));
        PCWSTR parts[] = {verb, kind, guid, json};
        for (size_t i = 0; i < ARRAYSIZE(parts); i++) send_text(link, parts[i]);
        receive(link, &result, sizeof result);
        receive_text(link, reply);
        receive_text(link, error);
    }
    closesocket(link);
    return result;
}

/* The reply to an open or a create is the object's GUID. */
static HRESULT handle_to(PCWSTR verb, PCWSTR kind, REFGUID id, PCWSTR json, void **out,
                         PWSTR *error) {
    PWSTR guid = NULL;
    HRESULT result = ask(verb, kind, id, json, &guid, error);
    if (guid) {
        /* High, so that a handle that was cut to 32 bits is not valid. */
        Object *made = VirtualAlloc(NULL, sizeof *made, MEM_COMMIT | MEM_RESERVE | MEM_TOP_DOWN,
                                    PAGE_READWRITE);
        made->kind = kind;
        IIDFromString(guid, &made->id);
        CoTaskMemFree(guid);
        InterlockedIncrement(&open_handles);
        *out = made;
    }
    return result;
}

static HRESULT use(PCWSTR verb, PCWSTR kind, Object *it, PCWSTR json, PWSTR *reply, PWSTR *error) {
    return lstrcmpW(it->kind, kind) ? E_HANDLE : ask(verb, kind, &it->id, json, reply, error);
}

static HRESULT release(PCWSTR kind, Object *it) {
    if (lstrcmpW(it->kind, kind)) return E_HANDLE;
    VirtualFree(it, 0, MEM_RELEASE);
    InterlockedDecrement(&open_handles);
    return S_OK;
}

#define FUNCTIONS_OF(X) \
    HRESULT WINAPI HcnEnumerate##X##s(PCWSTR query, PWSTR *ids, PWSTR *error) { \
        return ask(L"enumerate", L ## #X, &no_id, query, ids, error); } \
    HRESULT WINAPI HcnOpen##X(REFGUID id, void **out, PWSTR *error) { \
        return handle_to(L"open", L ## #X, id, L"", out, error); } \
    HRESULT WINAPI HcnQuery##X##Properties(void *it, PCWSTR query, PWSTR *json, PWSTR *error) { \
        return use(L"read", L ## #X, it, query, json, error); } \
    HRESULT WINAPI HcnModify##X(void *it, PCWSTR json, PWSTR *error) { \
        return use(L"modify", L ## #X, it, json, NULL, error); } \
    HRESULT WINAPI HcnDelete##X(REFGUID id, PWSTR *error) { \
        return ask(L"delete", L ## #X, id, L"", NULL, error); } \
    HRESULT WINAPI HcnClose##X(void *it) { return release(L ## #X, it); }

FUNCTIONS_OF(Network)
FUNCTIONS_OF(Endpoint)
FUNCTIONS_OF(LoadBalancer)

HRESULT WINAPI HcnCreateNetwork(REFGUID id, PCWSTR json, PHCN_NETWORK out, PWSTR *error) {
    return handle_to(L"create", L"Network", id, json, out, error);
}

HRESULT WINAPI HcnCreateLoadBalancer(REFGUID id, PCWSTR json, PHCN_LOADBALANCER out, PWSTR *error) {
    return handle_to(L"create", L"LoadBalancer", id, json, out, error);
}

HRESULT WINAPI HcnCreateEndpoint(HCN_NETWORK network, REFGUID id, PCWSTR json, PHCN_ENDPOINT out,
                                 PWSTR *error) {
    Object *parent = network;
    if (lstrcmpW(parent->kind, L"Network") || !IsEqualGUID(id, &no_id)) return E_INVALIDARG;
    return handle_to(L"create", L"Endpoint", &parent->id, json, out, error);
}

/* The same file also serves as vmcompute.dll, */
HRESULT WINAPI HNSCall(PCWSTR method, PCWSTR path, PCWSTR body, PWSTR *reply) {
    return ask(method, path, &no_id, body, reply, NULL);
}

/* and as bcryptprimitives.dll, which Wine 8 lacks and Rust's extensions load. */
BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T size) { return RtlGenRandom(bytes, size); }

/* For the test of leaks. */
LONG OpenHandles(void) { return open_handles; }

LONG HeapBlocks(void) {
    LONG count = 0;
    PROCESS_HEAP_ENTRY entry = {0};
    HeapLock(GetProcessHeap());
    while (HeapWalk(GetProcessHeap(), &entry)) count += !!(entry.wFlags & PROCESS_HEAP_ENTRY_BUSY);
    HeapUnlock(GetProcessHeap());
    return count;
}
