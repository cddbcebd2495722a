package provider

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/resourcevalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/setvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform-provider-fabricmgr/internal/api"
)

// A tenant changes by one operation at a time, so its allocations take turns here.
var tenantLocks sync.Map

var (
	positive   = []validator.Int64{int64validator.AtLeast(1)}
	inSegments = []validator.Int64{int64validator.Between(1, 18), int64validator.AlsoRequires(path.MatchRoot("gpu_count"))}
	gpuSpecs   = []validator.Set{
		setvalidator.SizeAtLeast(1),
		setvalidator.ValueStringsAre(stringvalidator.RegexMatches(gpuPattern, "must be one node, as r00-n01 or r00-n01:0,1")),
	}
	oneAmount = []resource.ConfigValidator{
		resourcevalidator.ExactlyOneOf(path.MatchRoot("gpus"), path.MatchRoot("gpu_count"), path.MatchRoot("racks")),
	}
)

type allocationResource struct{ managed }

type allocationModel struct {
	Tenant   types.String `tfsdk:"tenant"`
	Group    types.String `tfsdk:"group"`
	Gpus     []string     `tfsdk:"gpus"`
	GpuCount types.Int64  `tfsdk:"gpu_count"`
	Racks    types.Int64  `tfsdk:"racks"`
	Segment  types.Int64  `tfsdk:"segment"`
	Hosts    []string     `tfsdk:"hosts"`
}

func (*allocationResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "A tenant's GPUs in one group. Give one of gpus, gpu_count and racks; the other two then say what it has.",
		Attributes: map[string]schema.Attribute{
			"tenant": schema.StringAttribute{Required: true, PlanModifiers: replaces},
			"group": schema.StringAttribute{
				Optional: true, Validators: []validator.String{stringvalidator.LengthAtLeast(1)},
				Description: "Each group has NVLink partitions of its own. A tenant has one allocation for each.",
			},
			"gpus":      schema.SetAttribute{Optional: true, Computed: true, ElementType: types.StringType, Validators: gpuSpecs},
			"gpu_count": schema.Int64Attribute{Optional: true, Computed: true, Validators: positive},
			"racks":     schema.Int64Attribute{Optional: true, Computed: true, Validators: positive, Description: "Whole racks."},
			"segment":   schema.Int64Attribute{Optional: true, Validators: inSegments, Description: "How many new trays must share a rack."},
			"hosts": schema.SetAttribute{
				Optional: true, ElementType: types.StringType,
				Validators:  []validator.Set{setvalidator.ConflictsWith(path.MatchRoot("group"))},
				Description: "All of the tenant's nodes without GPUs. Left out, they are left alone.",
			},
		},
	}
}

func (*allocationResource) ConfigValidators(context.Context) []resource.ConfigValidator {
	return oneAmount
}

// ImportState takes TENANT or TENANT/GROUP.
func (*allocationResource) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	tenant, group, grouped := strings.Cut(req.ID, "/")
	resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("tenant"), tenant)...)
	if grouped {
		resp.Diagnostics.Append(resp.State.SetAttribute(ctx, path.Root("group"), group)...)
	}
}

func (r *allocationResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state allocationModel
	if !failed(&resp.Diagnostics, req.State.Get(ctx, &state)) {
		r.record(ctx, state, &resp.State, &resp.Diagnostics)
	}
}

// record sets the state to what the tenant has now.
func (r *allocationResource) record(ctx context.Context, model allocationModel, state *tfsdk.State, diags *diag.Diagnostics) {
	h, err := r.read(ctx, model)
	if api.Is(err, "not_found") || (err == nil && len(h.own) == 0) {
		state.RemoveResource(ctx)
		return
	}
	if refused(diags, "read the allocation", err) {
		return
	}
	model.Gpus, model.GpuCount, model.Racks = h.spell(model.Gpus), types.Int64Value(int64(h.count())), types.Int64Null()
	if h.count()%h.rackSize == 0 {
		model.Racks = types.Int64Value(int64(h.count() / h.rackSize))
	}
	if model.Hosts != nil {
		model.Hosts = append([]string{}, h.tenant.Hosts...)
	}
	diags.Append(state.Set(ctx, model)...)
}

func (r *allocationResource) read(ctx context.Context, model allocationModel) (holding, error) {
	return readHolding(ctx, r.client, model.Tenant.ValueString(), model.Group.ValueString())
}

func (r *allocationResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var wanted allocationModel
	if failed(&resp.Diagnostics, req.Config.Get(ctx, &wanted)) {
		return
	}
	defer lock(wanted)()
	err := r.checkVacant(ctx, wanted)
	if err == nil {
		err = r.resize(ctx, wanted, wanted)
	}
	if !refused(&resp.Diagnostics, "allocate", err) {
		r.record(ctx, wanted, &resp.State, &resp.Diagnostics)
	}
}

// checkVacant keeps a new allocation from taking over, and so from releasing, GPUs that the plan never showed.
func (r *allocationResource) checkVacant(ctx context.Context, wanted allocationModel) error {
	h, err := r.read(ctx, wanted)
	if err == nil && len(h.own) > 0 {
		id := strings.TrimSuffix(h.tenant.Name+"/"+wanted.Group.ValueString(), "/")
		return fmt.Errorf("the tenant already has %d GPUs there: import them with the id %q", h.count(), id)
	}
	return err
}

func (r *allocationResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var was, wanted allocationModel
	if failed(&resp.Diagnostics, append(req.State.Get(ctx, &was), req.Config.Get(ctx, &wanted)...)) {
		return
	}
	defer lock(wanted)()
	var err error
	if !strings.EqualFold(was.Group.ValueString(), wanted.Group.ValueString()) {
		err = r.checkVacant(ctx, wanted)
	}
	if err == nil {
		err = r.resize(ctx, was, wanted)
	}
	if !refused(&resp.Diagnostics, "change the allocation", err) {
		r.record(ctx, wanted, &resp.State, &resp.Diagnostics)
	}
}

func (r *allocationResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var was allocationModel
	if failed(&resp.Diagnostics, req.State.Get(ctx, &was)) {
		return
	}
	defer lock(was)()
	nothing := allocationModel{Tenant: was.Tenant, Group: was.Group, Gpus: []string{}}
	if was.Hosts != nil {
		nothing.Hosts = []string{}
	}
	if err := r.resize(ctx, was, nothing); !api.Is(err, "not_found") {
		refused(&resp.Diagnostics, "release", err)
	}
}

func lock(model allocationModel) (unlock func()) {
	found, _ := tenantLocks.LoadOrStore(strings.ToLower(model.Tenant.ValueString()), &sync.Mutex{})
	mutex := found.(*sync.Mutex)
	mutex.Lock()
	return mutex.Unlock
}

// resize changes the allocation in place. Each step holds only if the tenant is still as it was read.
func (r *allocationResource) resize(ctx context.Context, was, wanted allocationModel) error {
	err := retryIfStale(func() error { return r.rearrange(ctx, was, wanted) })
	if err != nil || wanted.Gpus != nil {
		return err
	}
	return retryIfStale(func() error { return r.recount(ctx, wanted) })
}

func retryIfStale(step func() error) (err error) {
	for range 5 {
		if err = step(); !api.Is(err, "stale") {
			break
		}
	}
	return err
}

// rearrange sets the GPUs that are named, the group and the hosts, in one operation.
func (r *allocationResource) rearrange(ctx context.Context, was, wanted allocationModel) error {
	if wanted.Gpus == nil && was.Group.Equal(wanted.Group) && wanted.Hosts == nil {
		return nil
	}
	h, err := r.read(ctx, was)
	if err != nil {
		return err
	}
	own := h.own
	if wanted.Gpus != nil {
		own = selectors(wanted.Gpus, "")
	}
	retiring := h.each(h.tenant.Retiring)
	for gpu := range h.each(own) {
		if retiring[gpu] {
			return errors.New(gpu.Node + " has failed, and a spare has taken its place: name the spare in gpus")
		}
	}
	all := append([]api.Selector{}, h.others...)
	for _, selector := range own {
		selector.Group = wanted.Group.ValueString()
		all = append(all, selector)
	}
	body := map[string]any{"gpus": all}
	if wanted.Hosts != nil {
		body["hosts"] = wanted.Hosts
	}
	return r.change(ctx, h, http.MethodPut, "gpus", body)
}

// recount adds or releases the difference between what the allocation has and the number that is wanted.
func (r *allocationResource) recount(ctx context.Context, wanted allocationModel) error {
	h, err := r.read(ctx, wanted)
	if err != nil {
		return err
	}
	has, unit, more := h.count(), "count", int(wanted.GpuCount.ValueInt64())-h.count()
	if racks := int(wanted.Racks.ValueInt64()); racks > 0 && has == 0 {
		unit, more = "racks", racks
	} else if racks > 0 {
		if more = racks*h.rackSize - has; more%h.rackSize == 0 && (more > 0 || !h.crowded) {
			unit, more = "racks", more/h.rackSize
		}
	}
	body := map[string]any{unit: max(more, -more)}
	if !wanted.Group.IsNull() || (more < 0 && len(h.others) > 0) {
		body["group"] = wanted.Group.ValueString()
	}
	switch {
	case more > 0:
		if !wanted.Segment.IsNull() {
			body["segment"] = wanted.Segment.ValueInt64()
		}
		return r.change(ctx, h, http.MethodPost, "allocate", body)
	case more < 0 && h.crowded: // The server's choice could fall on GPUs that are not this allocation's.
		return r.change(ctx, h, http.MethodPost, "release", map[string]any{"gpus": h.last(-more)})
	case more < 0:
		return r.change(ctx, h, http.MethodPost, "release", body)
	}
	return nil
}

func (r *allocationResource) change(ctx context.Context, h holding, method, route string, body any) error {
	path := api.Path("tenants", h.tenant.Name, route)
	return r.client.Change(ctx, api.Request{Method: method, Path: path, Body: body, IfMatch: h.tenant.Etag})
}
